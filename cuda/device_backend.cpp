#include "cuda/device_backend.h"

#include <algorithm>

namespace rumor::cuda {

DeviceBackend::DeviceBackend(const Layout& layout, const CudaSetup& setup)
    : layout_(layout),
      device_(setup.device),
      allocator_(setup.allocator),
      stream_(static_cast<cudaStream_t>(setup.stream)) {
  constexpr std::size_t kTileBytes = kTileValues * sizeof(float);
  scratch_ = allocate(std::clamp(layout.flat_size() / 8, kTileBytes, 2 * Channel::kBufferBytes));
}

std::string DeviceBackend::kernel() const { return device_name(device_); }

void DeviceBackend::use_stream(void* stream) {
  settle();
  stream_ = static_cast<cudaStream_t>(stream);
}

bool DeviceBackend::is_device_busy() {
  const OnDevice on_device(device_);
  return cudaStreamQuery(stream_) == cudaErrorNotReady;
}

void DeviceBackend::bind(std::span<const TensorView> views) {
  for (const TensorView& view : views) {
    if (view.device != kHost || view.role == Role::kWeight) check_device(view, device_);
  }
  std::vector<Strided> strided(views.begin(), views.end());
  std::vector<bool> on_host;
  for (const TensorView& view : views) on_host.push_back(view.device == kHost);
  if (strided == views_ && on_host == on_host_) return;
  views_ = std::move(strided);
  on_host_ = std::move(on_host);
  upload_tensors();
}

// Calls `copy(piece, offset in bytes, bytes)` for each piece of a tensor. A contiguous tensor is a
// single piece that needs no kernel. Any other passes through the scratch memory.
template <typename Copy>
void DeviceBackend::in_pieces(std::size_t tensor, bool to_tensor, const Copy& copy) {
  const OnDevice on_device(device_);
  const TensorInfo& info = layout_[tensor];
  if (std::byte* packed = views_[tensor].packed()) return copy({.packed = packed}, 0, info.bytes());
  const std::size_t item = size_of(info.dtype);
  for (std::size_t done = 0; done < info.count; done += scratch_.size() / item) {
    const std::size_t count = std::min(scratch_.size() / item, info.count - done);
    copy({tensors_.get<Tensor>() + tensor, done, count, scratch_.get(), to_tensor}, done * item,
         count * item);
  }
}

void DeviceBackend::read_tensor(std::size_t tensor, std::byte* out) {
  if (on_host_[tensor]) return views_[tensor].gather(0, layout_[tensor].count, out);
  in_pieces(tensor, false, [&](const Gather& piece, std::size_t offset, std::size_t bytes) {
    if (piece.tensor != nullptr) launch_gather(piece, stream_);
    channel_.download(out + offset, piece.packed, bytes, stream_);
  });
}

void DeviceBackend::write_tensor(std::size_t tensor, const std::byte* values) {
  if (on_host_[tensor]) return views_[tensor].scatter(0, layout_[tensor].count, values);
  in_pieces(tensor, true, [&](const Gather& piece, std::size_t offset, std::size_t bytes) {
    // The caller's earlier kernels may still be using the tensor.
    channel_.follow(stream_);
    channel_.upload(piece.packed, values + offset, bytes, stream_);
    if (piece.tensor != nullptr) launch_gather(piece, stream_);
    finish();
  });
}

void DeviceBackend::finish() {
  channel_.follow(stream_);
  channel_.wait();
}

// A caching allocator hands out memory that earlier work on the caller's stream may still be using.
Memory DeviceBackend::allocate(std::size_t bytes) {
  Memory memory(bytes, allocator_);
  if (allocator_) finish();
  return memory;
}

// The table on the device has one Tensor per tensor, and then the axes of those that are not
// contiguous.
void DeviceBackend::upload_tensors() {
  settle();
  const OnDevice on_device(device_);
  std::size_t bytes = views_.size() * sizeof(Tensor);
  for (const Strided& view : views_) bytes += view.axes().size() * sizeof(Axis);
  if (bytes > tensors_.size()) tensors_ = allocate(bytes);

  channel_.begin_upload(tensors_.get());
  const auto* axes = reinterpret_cast<const Axis*>(tensors_.get<Tensor>() + views_.size());
  for (std::size_t index = 0; index < views_.size(); ++index) {
    const DType dtype = layout_[index].dtype;
    const Tensor tensor = {views_[index].data(),
                           master_of(index),
                           axes,
                           static_cast<std::uint32_t>(views_[index].axes().size()),
                           static_cast<std::uint32_t>(size_of(dtype)),
                           dtype};
    channel_.put(&tensor, sizeof tensor);
    axes += tensor.axis_count;
  }
  for (const Strided& view : views_) {
    for (const auto& [size, stride] : view.axes()) {
      const Axis axis = {size, stride};
      channel_.put(&axis, sizeof axis);
    }
  }
  channel_.end_upload(stream_);
  channel_.wait();
}

}  // namespace rumor::cuda

// A new thread starts on device 0, and going back to that one would make a context there. By
// default, its waits would also break a capture of a CUDA graph on the program's thread.
void rumor::prepare_cuda_thread(int device) {
  cuda::check(cudaSetDevice(device), "use the tensors' GPU");
  cudaStreamCaptureMode mode = cudaStreamCaptureModeRelaxed;
  cuda::check(cudaThreadExchangeStreamCaptureMode(&mode), "prepare a thread");
}
