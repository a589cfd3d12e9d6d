# Part of ./dev: the checks of the CUDA back end that need nvcc or a GPU.

gpu_bundle=$builds/wheel/rumor-gpu-check

# Builds the C++ part of the check into a folder, with nothing but nvcc and CMake.
compile_gpu_program() {
  quietly cmake -S "$root/tests/gpu_check" -B "$1" -DCMAKE_BUILD_TYPE=Release "${@:2}"
  quietly cmake --build "$1" -j "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}"
}

pack_gpu_bundle() {
  local wheel archive=$root/dist/rumor-gpu-check.tar.gz
  enter_wheel_environment
  say "building the GPU check"
  compile_gpu_program "$builds/wheel/gpu-check" -G Ninja
  rm -rf "$gpu_bundle"
  # The wheels differ only in their extension, so one folder serves every Python.
  for wheel in "$root"/dist/rumor-*.whl; do python -m zipfile --extract "$wheel" "$gpu_bundle/python"; done
  chmod +x "$gpu_bundle/python/rumor/bin/rumor"
  cp "$builds/wheel/gpu-check/gpu_check" "$root"/tests/gpu_check/*.py "$root/benchmarks/torch_round.py" \
    "$gpu_bundle"
  rm "$gpu_bundle"/test_*.py
  tar --create --gzip --file "$archive" --directory "$builds/wheel" "${gpu_bundle##*/}"
  say "built $archive. Unpack it, and run: python3 rumor-gpu-check/check.py"
}

build_gpu_bundle() {
  build_wheels
  in_wheel_tree pack_gpu_bundle
}

# It runs on the user's python3, because the PyTorch in .dev/ may have no CUDA.
gpu_check() {
  local tool installed=false check=$root/tests/gpu_check/check.py
  if [[ ${1:-} == --installed ]]; then installed=true && shift; fi
  if [[ ${1:-} == --help || ${1:-} == --list ]]; then exec python3 "$check" "$1"; fi
  # This finds a mistake in the arguments before the long build.
  python3 "$check" --list "$@" >/dev/null

  if ! $installed; then
    if type -P apt-get >/dev/null && find_conda >/dev/null; then
      build_gpu_bundle
      exec python3 "$gpu_bundle/check.py" "$@"
    fi
    say "building the wheels needs apt and a conda tool, so this checks the Rumor that python3 has"
  fi
  PATH=$PATH:/usr/local/cuda/bin
  for tool in nvcc cmake; do
    type -P "$tool" >/dev/null || die "gpu-check needs $tool on the path."
  done
  compile_gpu_program "$builds/gpu-check"
  exec python3 "$check" --program "$builds/gpu-check/gpu_check" "$@"
}

# Some CUDA toolkits come without the disassembler.
report_machine_code() {
  local tools=$state/cuda-tools
  [[ -d $tools ]] ||
    quietly python -m pip install --target "$tools" nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
  PATH=$(echo "$tools"/nvidia/*/bin):$PATH \
    python benchmarks/machine_code.py "$builds/release/cuda/librumor_cuda.a"
}
