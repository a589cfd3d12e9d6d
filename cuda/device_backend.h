#pragma once

#include <vector>

#include "core/backend/backend.h"
#include "core/backend/cpu/strided.h"
#include "core/tensor/layout.h"
#include "cuda/backend.h"
#include "cuda/channel.h"
#include "cuda/kernels.h"

namespace rumor::cuda {

/// The part of a back end that knows where the caller's tensors are, and copies them whole.
class DeviceBackend : public Backend {
 public:
  std::string kernel() const override;
  void use_stream(void* stream) final;
  void use_own_stream() final { use_stream(own_stream_.get()); }
  void prepare_thread() final { prepare_cuda_thread(device_); }
  bool is_device_busy() final;
  void bind(std::span<const TensorView> views) final;
  void read_tensor(std::size_t tensor, std::byte* out) final;
  void write_tensor(std::size_t tensor, const std::byte* values) final;

 protected:
  /// The device must be the current one, and `layout` must outlive this.
  DeviceBackend(const Layout& layout, const CudaSetup& setup);

  virtual float* master_of(std::size_t /*tensor*/) const { return nullptr; }
  /// Waits for our work on the caller's stream. The next call may come with another stream.
  void finish();
  /// Returns device memory that no stream is using. The device must be the current one.
  Memory allocate(std::size_t bytes);

  const Layout& layout_;
  const int device_;
  const DeviceAllocator allocator_;
  cudaStream_t stream_;
  Owned<cudaStream_t> own_stream_ = make_stream();
  Memory tensors_;
  /// Weights that are read or written whole pass through this.
  Memory scratch_;
  Channel channel_;  // This comes last, so that its copies end before the memory is freed.

 private:
  using Strided = cpu::Strided;

  void upload_tensors();
  template <typename Copy>
  void in_pieces(std::size_t tensor, bool to_tensor, const Copy& copy);

  std::vector<Strided> views_;
  std::vector<bool> on_host_;
};

}  // namespace rumor::cuda
