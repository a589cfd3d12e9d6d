# Part of ./dev: builds wheels that carry their libraries and CUDA 12 code, into dist/.

# CUDA 12 runs on drivers from release 525 on, where CUDA 13 needs 580. 12.8 is the first to know
# Blackwell GPUs.
wheel_cuda=12.8
wheel_tools=$(realpath -m "$state/wheel")

# Takes a folder in $wheel_tools, and the conda-forge packages for it.
install_conda_packages() {
  local prefix=$wheel_tools/$1 tool
  [[ ! -f $prefix/.installed ]] || return 0
  tool=$(find_conda) || die "this needs micromamba, mamba or conda: https://mamba.readthedocs.io"
  say "installing from conda-forge: ${*:2}"
  quietly "$tool" create --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
  touch "$prefix/.installed"
}

install_python() { install_conda_packages "python-$1" "python=$1" pip; }

# Takes a version of Python, and the packages from PyPI for a venv of it.
install_wheel_venv() {
  local venv=$wheel_tools/venv-$1
  install_python "$1"
  [[ $(cat "$venv/.installed" 2>/dev/null) != "$*" ]] || return 0
  quietly "$wheel_tools/python-$1/bin/python" -m venv "$venv"
  quietly "$venv/bin/pip" install "${@:2}"
  echo "$*" >"$venv/.installed"
}

install_wheel_tools() {
  local backend=('scikit-build-core~=1.1' 'nanobind~=2.12')
  install_debian_packages "$root/scripts/debian-engine.txt"
  install_conda_packages "cuda-$wheel_cuda" "cuda-version=$wheel_cuda" cuda-nvcc-impl \
    cuda-cudart-static cuda-cuobjdump
  install_wheel_venv 3.11 "${backend[@]}" 'auditwheel~=6.4' 'patchelf~=0.17' 'cmake>=3.26' ninja
  install_wheel_venv 3.12 "${backend[@]}"
}

# The compiler is Debian's: conda-forge's needs a newer libstdc++ than a wheel may assume.
enter_wheel_environment() {
  unset CMAKE_PREFIX_PATH PYTHONPATH CUDA_HOME CUDA_PATH LIBRARY_PATH
  export CC=/usr/bin/gcc CXX=/usr/bin/g++ CUDAToolkit_ROOT=$wheel_tools/cuda-$wheel_cuda
  export PATH=$wheel_tools/venv-3.11/bin:/usr/bin:/bin
  export CMAKE_BUILD_PARALLEL_LEVEL=${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}
}

# The wheel that Python 3.12 builds uses the stable ABI, and serves all later versions. Both share a
# build tree, so the second compiles only the extension.
compile_wheels() {
  local version raw=$builds/wheel/raw
  enter_wheel_environment
  rm -rf "$raw" "$root"/dist/rumor-*.whl
  for version in 3.11 3.12; do
    say "building the wheel for Python $version"
    # CMake would otherwise remember the other Python.
    rm -f "$builds/wheel/tree/CMakeCache.txt"
    RUMOR_CUDA=ON quietly "$wheel_tools/venv-$version/bin/pip" wheel "$root" --no-deps \
      --no-build-isolation --wheel-dir "$raw" --config-settings "build-dir=$builds/wheel/tree"
  done
  quietly auditwheel repair --wheel-dir "$root/dist" "$raw"/*.whl
  say built "$root"/dist/rumor-*.whl
}

# Runs a step in a subshell, while no other ./dev uses build/wheel. Other builds may go on.
in_wheel_tree() {
  mkdir -p "$builds/wheel"
  (flock 9 && "$@" 9>&-) 9>"$builds/wheel/lock" >&2
}

build_wheels() {
  exclusively install_wheel_tools
  in_wheel_tree compile_wheels
}
