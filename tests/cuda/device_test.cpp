// The CUDA back end as it is built, on a real GPU if there is one.

#include <gmock/gmock.h>
#include <rumor/peer.h>

#include "tests/conformance/gtest.h"
#include "tests/support/fleet.h"

#ifdef RUMOR_HAS_CUDA
#include <cuda_runtime.h>
#endif

namespace rumor::test {
namespace {

#ifdef RUMOR_HAS_CUDA
constexpr const char* kCause = "CUDA could not find a GPU: ";

bool has_gpu() {
  int count = 0;
  return cudaGetDeviceCount(&count) == cudaSuccess && count > 0;
}

RUMOR_CONFORMANCE_SUITE(Gpu) {
  if (!has_gpu()) GTEST_SKIP() << "there is no GPU";
  GetParam().run(*conformance::make_cuda_target(0));
}
#else
constexpr const char* kCause = "this Rumor was built without CUDA";

bool has_gpu() { return false; }
#endif

TEST(NoGpu, ACudaTensorGetsAnErrorThatSaysWhy) {
  if (has_gpu()) GTEST_SKIP() << "there is a GPU";
  float weight = 0;
  EXPECT_THAT(message_of<Error>([&] { Peer({{.name = "w", .data = &weight, .device = 0}}); }),
              ::testing::HasSubstr(kCause));
}

}  // namespace
}  // namespace rumor::test
