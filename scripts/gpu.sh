# Part of ./dev: the checks of the CUDA back end that need nvcc or a GPU.

# Uses nothing but nvcc and CMake, and no network. Exits with 77 if there is no GPU.
gpu_check() {
  local tree=$builds/gpu-check tool
  PATH=$PATH:/usr/local/cuda/bin
  for tool in nvcc cmake; do
    type -P "$tool" >/dev/null || die "gpu-check needs $tool on the path."
  done
  quietly cmake -S "$root/tests/gpu_check" -B "$tree" -DCMAKE_BUILD_TYPE=Release
  quietly cmake --build "$tree" -j "$(nproc)"
  "$tree/gpu_check" cases


  "$tree/gpu_check" time
  if python3 -c 'import torch; exit(not torch.cuda.is_available())' 2>/dev/null; then
    python3 "$root/benchmarks/torch_round.py"
  else
    echo "skipped PyTorch operations: python3 has no PyTorch with CUDA"
  fi

  # Last, since they are slow and cannot attach in some containers.
  for tool in memcheck racecheck synccheck; do
    if type -P compute-sanitizer >/dev/null; then
      compute-sanitizer --tool "$tool" --error-exitcode 1 "$tree/gpu_check" cases
    else
      echo "skipped $tool: there is no compute-sanitizer on the path"
    fi
  done
}

# Some CUDA toolkits come without the disassembler.
report_machine_code() {
  local tools=$state/cuda-tools
  [[ -d $tools ]] ||
    quietly python -m pip install --target "$tools" nvidia-cuda-cuobjdump nvidia-cuda-nvdisasm
  PATH=$(echo "$tools"/nvidia/*/bin):$PATH \
    python benchmarks/machine_code.py "$builds/release/cuda/librumor_cuda.a"
}
