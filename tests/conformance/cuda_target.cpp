#include <cstring>

#include "cuda/backend.h"
#include "cuda/device.h"
#include "tests/conformance/cuda_codec.h"
#include "tests/conformance/target.h"

namespace rumor::conformance {
namespace {

class CudaTarget final : public Target {
 public:
  CudaTarget(int device, bool keeps_state_on_host)
      : device_(device),
        keeps_state_on_host_(keeps_state_on_host),
        stream_(nullptr, cudaStreamDestroy) {
    const cuda::OnDevice on_device(device);
    stream_ = cuda::make_stream();
  }
  ~CudaTarget() override { cudaStreamSynchronize(stream_.get()); }

  int device() const override { return device_; }

  std::unique_ptr<Backend> make_backend(const Schedule& schedule, const UpdateRule& rule,
                                        std::size_t replicas) override {
    const CudaSetup setup = {device_, stream_.get(), keeps_state_on_host_};
    if (!find_missing_kernel(schedule, rule))
      return make_cuda_backend(schedule, rule, replicas, setup);
    return make_staged_backend(schedule.layout(),
                               make_scalar_target()->make_backend(schedule, rule, replicas), setup);
  }

  std::vector<std::byte> encode(const Codec& codec, std::span<const float> values,
                                const EncodeContext& context) override {
    return cuda::encode(codec, values, context, device_, stream_.get());
  }

  void decode(const Codec& codec, std::span<const std::byte> payload,
              std::span<float> values) override {
    cuda::decode(codec, payload, values, device_, stream_.get());
  }

  std::byte* allocate(std::size_t bytes) override {
    const cuda::OnDevice on_device(device_);
    return memories_.emplace_back(bytes).get();
  }

  void write(std::byte* to, std::span<const std::byte> bytes) override {
    if (bytes.empty()) return;
    void* staged = std::memcpy(stage(bytes.size()), bytes.data(), bytes.size());
    copy(to, staged, bytes.size(), cudaMemcpyHostToDevice);
  }

  std::vector<std::byte> read(const std::byte* from, std::size_t bytes) override {
    if (bytes == 0) return {};
    std::byte* staged = stage(bytes);
    copy(staged, from, bytes, cudaMemcpyDeviceToHost);
    cuda::check(cudaStreamSynchronize(stream_.get()), "finish the test's copy");
    return {staged, staged + bytes};
  }

 private:
  // Kept to the end, since freeing it would wait for the device and so hide a missing wait.
  std::byte* stage(std::size_t bytes) {
    return staging_.emplace_back(cuda::Memory::pinned(bytes)).get();
  }

  void copy(void* to, const void* from, std::size_t bytes, cudaMemcpyKind kind) {
    const cuda::OnDevice on_device(device_);
    cuda::check(cudaMemcpyAsync(to, from, bytes, kind, stream_.get()), "copy for the test");
  }

  int device_;
  bool keeps_state_on_host_;
  cuda::Owned<cudaStream_t> stream_;
  std::vector<cuda::Memory> memories_;
  std::vector<cuda::Memory> staging_;
};

}  // namespace

std::unique_ptr<Target> make_cuda_target(int device, bool keeps_state_on_host) {
  return std::make_unique<CudaTarget>(device, keeps_state_on_host);
}

}  // namespace rumor::conformance
