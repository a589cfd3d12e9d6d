#include "cuda/info/build.h"

#include <cuda_runtime_api.h>

namespace rumor::cuda {

std::optional<Build> this_build() {
  int version = 0;
  if (cudaRuntimeGetVersion(&version) != cudaSuccess) version = CUDART_VERSION;
  return Build{version, RUMOR_CUDA_ARCHITECTURES};
}

}  // namespace rumor::cuda
