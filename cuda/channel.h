#pragma once

#include <array>
#include <cstddef>

#include "cuda/device.h"

namespace rumor::cuda {

/// Moves bytes between host and device on a stream of its own, through two pinned buffers: the host
/// fills or drains one while the other is being copied. One transfer runs at a time.
class Channel {
 public:
  static constexpr std::size_t kBufferBytes = std::size_t{1} << 20;

  Channel();
  ~Channel();

  /// Later copies wait for what `stream` has been given so far.
  void follow(cudaStream_t stream);
  /// Blocks until the copies so far, and all that they follow, are done.
  void wait();
  /// The same, for a destructor: it ignores errors.
  void drain() noexcept { cudaStreamSynchronize(stream_.get()); }

  void begin_upload(void* device);
  /// With null, skips that many bytes, whose values on the device are then unspecified.
  void put(const void* bytes, std::size_t count);
  /// What `stream` is given from now on waits for the upload.
  void end_upload(cudaStream_t stream);
  void upload(void* device, const void* bytes, std::size_t count, cudaStream_t stream);

  /// Starts once `stream` has done what it has been given so far.
  void begin_download(const void* device, std::size_t count, cudaStream_t stream);
  /// Blocks until the bytes are here. With null, skips them.
  void take(void* bytes, std::size_t count);
  void download(void* bytes, const void* device, std::size_t count, cudaStream_t stream);

 private:
  struct Buffer {
    Owned<void*> memory = make_pinned(kBufferBytes);
    Owned<cudaEvent_t> copied = make_event();
  };

  std::byte* await_current();
  void send_current();
  void fetch_into(Buffer& buffer);

  Owned<cudaStream_t> stream_ = make_stream();
  Owned<cudaEvent_t> fence_ = make_event();
  std::array<Buffer, 2> buffers_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;  // Of the current buffer.
  std::byte* target_ = nullptr;
  const std::byte* source_ = nullptr;
  std::size_t unfetched_ = 0;
};

}  // namespace rumor::cuda
