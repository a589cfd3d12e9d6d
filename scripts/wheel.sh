# Part of ./dev: builds a wheel that carries its libraries, into dist/.

# It is built with Debian's compiler: conda-forge's needs a newer libstdc++ than a wheel may assume.
build_wheel() {
  local tools=$state/wheel-tools
  install_debian_packages "$root/scripts/debian-engine.txt"
  [[ -x $tools/bin/auditwheel ]] || {
    quietly /usr/bin/python3 -m venv "$tools"
    quietly "$tools/bin/pip" install 'auditwheel~=6.4' 'patchelf~=0.17' 'scikit-build-core~=1.1' \
      'nanobind~=2.12' 'cmake>=3.25' ninja
  }
  say "building the wheel"
  rm -rf "$builds/wheel/raw" "$root"/dist/rumor-*.whl
  local nvcc
  nvcc=$(type -P nvcc) && export CUDAToolkit_ROOT=$(dirname "$(dirname "$(realpath "$nvcc")")")
  export PATH=$tools/bin:/usr/bin:/bin
  unset CC CXX CMAKE_PREFIX_PATH PYTHONPATH
  quietly pip wheel "$root" --no-deps --no-build-isolation --wheel-dir "$builds/wheel/raw" \
    --config-settings "build-dir=$builds/wheel/tree"
  quietly auditwheel repair --wheel-dir "$root/dist" "$builds"/wheel/raw/*.whl
  say "built $(ls "$root"/dist/rumor-*.whl)"
}
