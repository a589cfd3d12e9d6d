// Stands in for build.cpp in a build without CUDA.

#include "cuda/info/build.h"

namespace rumor::cuda {

std::optional<Build> this_build() { return std::nullopt; }

}  // namespace rumor::cuda
