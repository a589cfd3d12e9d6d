// Stands in for the CUDA back end in a build without CUDA.

#include <rumor/error.h>

#include "core/util/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

[[noreturn]] void refuse(int device) {
  throw InvalidArgument(cat("a tensor is on cuda:", device, ", but this Rumor was built without ",
                            "CUDA. Build it again with nvcc on the path, or use the CPU."));
}

}  // namespace

void prepare_cuda_thread(int device) { refuse(device); }

std::unique_ptr<Backend> make_cuda_backend(const Schedule& /*schedule*/, const UpdateRule& /*rule*/,
                                           std::size_t /*replicas*/, const CudaSetup& setup) {
  refuse(setup.device);
}

std::optional<std::string> find_missing_kernel(const Schedule& /*schedule*/,
                                               const UpdateRule& /*rule*/) {
  return std::nullopt;
}

std::unique_ptr<Backend> make_staged_backend(const Layout& /*layout*/,
                                             std::unique_ptr<Backend> /*host*/,
                                             const CudaSetup& setup) {
  refuse(setup.device);
}

}  // namespace rumor
