# Part of ./dev: installs the compiler and libraries into .dev/, and puts them on the path.

find_conda() {
  local tool
  for tool in micromamba mamba conda; do
    command -v "$tool" && return
  done
  return 1
}

install_conda_environment() {
  local prefix=$1 tool
  cmp -s "$root/environment.yml" "$prefix/.installed" && return
  tool=$(find_conda) ||
    die "found no micromamba, mamba or conda. Install one: https://mamba.readthedocs.io"
  say "installing the packages of environment.yml into $prefix (about 4 GB)"
  # A build tree remembers the libraries that it was configured with.
  rm -rf "$prefix" "$builds"/{release,debug,asan,tsan}
  CONDA_ALWAYS_YES=true MAMBA_ALWAYS_YES=true \
    quietly "$tool" env create --prefix "$prefix" --file "$root/environment.yml"
  cp "$root/environment.yml" "$prefix/.installed"
}

enter_environment() {
  local prefix=$state/conda
  builds=$root/build
  exclusively install_conda_environment "$prefix"
  export CC=$prefix/bin/gcc CXX=$prefix/bin/g++
  export CMAKE_PREFIX_PATH=$prefix
  export PATH=$builds/release/bin:$prefix/bin:$PATH
  export RUMOR_BUILD=$builds/release
  # Paths relative to the checkout let two checkouts share one cache.
  export CCACHE_BASEDIR=$root CCACHE_NOHASHDIR=1 CCACHE_COMPILERCHECK='%compiler% --version'
}
