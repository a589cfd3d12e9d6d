# Part of ./dev: installs the compiler and libraries, and puts them on the path. They come from
# conda-forge if there is a conda tool, and else from Debian and PyPI.

builds=$root/build
cmake_options=()

find_conda() {
  local tool
  for tool in micromamba mamba conda; do
    type -P "$tool" && return
  done
  return 1
}

# A build tree remembers the libraries that it was configured with.
forget_builds() { rm -rf "$builds"/{release,debug,asan,tsan,fuzz}; }

install_conda_environment() {
  local prefix=$1 tool
  cmp -s "$root/environment.yml" "$prefix/.installed" && return
  tool=$(find_conda) || die "environment.yml has changed. Put a conda tool on the path, or remove $prefix."
  say "installing the packages of environment.yml into $prefix (about 4 GB)"
  rm -rf "$prefix"
  forget_builds
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    quietly "$tool" env create --prefix "$prefix" --file "$root/environment.yml"
  cp "$root/environment.yml" "$prefix/.installed"
}

# Takes files that list packages.
install_debian_packages() {
  local package missing=() as_root=()
  type -P apt-get >/dev/null ||
    die "this needs Debian's apt. Elsewhere, install micromamba: https://mamba.readthedocs.io"
  for package in $(grep -hv '^#' "$@"); do
    [[ $(dpkg-query -Wf '${db:Status-Status}' "$package" 2>/dev/null) == installed ]] || missing+=("$package")
  done
  ((${#missing[@]})) || return 0
  if ((EUID != 0)); then
    type -P sudo >/dev/null || die "as root, run: apt-get install ${missing[*]}"
    as_root=(sudo)
  fi
  say "installing with apt: ${missing[*]}"
  quietly "${as_root[@]}" apt-get update
  quietly "${as_root[@]}" env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes --no-install-recommends "${missing[@]}"
}

# Installs ip, tc and nft, which only root can use. Without them, the tests that cut links skip.
install_network_tools() {
  if ((EUID == 0)) && type -P apt-get >/dev/null; then
    install_debian_packages <(printf '%s\n' iproute2 nftables)
  fi
}

install_debian_environment() {
  local prefix=$1 lists=("$root"/scripts/debian-{engine,dev}.txt)
  cat "${lists[@]}" "$root/scripts/requirements.txt" | cmp -s - "$prefix/.installed" && return
  say "found no micromamba, mamba or conda; using Debian's packages, and a venv in $prefix (about 6 GB)"
  install_debian_packages "${lists[@]}"
  forget_builds
  quietly /usr/bin/python3 -m venv "$prefix"
  quietly "$prefix/bin/pip" install --requirement "$root/scripts/requirements.txt"
  cat "${lists[@]}" "$root/scripts/requirements.txt" >"$prefix/.installed"
}

# A checkout keeps to the kind of environment that it has.
enter_environment() {
  if [[ -f $state/conda/.installed ]] || { [[ ! -f $state/venv/.installed ]] && find_conda >/dev/null; }; then
    prefix=$state/conda
    exclusively install_conda_environment "$prefix"
    export CC=$prefix/bin/gcc CXX=$prefix/bin/g++ CMAKE_PREFIX_PATH=$prefix
  else
    prefix=$state/venv
    exclusively install_debian_environment "$prefix"
    export CC=/usr/bin/gcc CXX=/usr/bin/g++
    cmake_options=("-DRUMOR_TORCH_WHEEL=$(echo "$prefix"/lib/python3*/site-packages/torch)")
  fi
  cmake_options+=("-DPython_EXECUTABLE=$prefix/bin/python")
  export PATH=$builds/release/bin:$prefix/bin:$PATH
  export PYTHONPATH=$builds/release/python${PYTHONPATH:+:$PYTHONPATH}
  export RUMOR_BUILD=$builds/release
  # Paths relative to the checkout let two checkouts share one cache.
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK='%compiler% --version'
}

# Makes a venv in the folder $1 that sees this environment's PyTorch and other packages.
make_empty_venv() {
  local packages='import site; print(site.getsitepackages()[0])'
  quietly "$prefix/bin/python" -m venv "$1"
  # --system-site-packages would not do where this environment is itself a venv.
  "$prefix/bin/python" -c "$packages" >"$("$1/bin/python" -c "$packages")/base.pth"
}
