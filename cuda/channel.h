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

  /// Makes later copies wait for the work that is on `stream` now.
  void follow(cudaStream_t stream);
  /// Blocks until all copies so far are done, with the work that they wait for.
  void wait();
  /// Like `wait`, but it ignores errors, so a destructor may call it.
  void drain() noexcept { cudaStreamSynchronize(stream_.get()); }

  void begin_upload(void* device);
  /// Adds bytes to the upload. With null, it skips that many bytes, and leaves them unspecified on
  /// the device.
  void put(const void* bytes, std::size_t count);
  /// Makes later work on `stream` wait for the upload.
  void end_upload(cudaStream_t stream);
  void upload(void* device, const void* bytes, std::size_t count, cudaStream_t stream);

  /// It waits for no work of another stream, unless `follow` has said so.
  void begin_download(const void* device, std::size_t count);
  /// Blocks until the next bytes have arrived, and copies them. With null, it skips them.
  void take(void* bytes, std::size_t count);
  /// Downloads after the work that is on `stream` now.
  void download(void* bytes, const void* device, std::size_t count, cudaStream_t stream);

 private:
  struct Buffer {
    Memory memory = Memory::pinned(kBufferBytes);
    Owned<cudaEvent_t> copied = make_event();
  };

  std::byte* await_current();
  void send_current();
  void fetch_into(Buffer& buffer);

  Owned<cudaStream_t> stream_ = make_stream();
  Owned<cudaEvent_t> fence_ = make_event();
  std::array<Buffer, 2> buffers_;
  std::size_t current_ = 0;
  std::size_t used_ = 0;  // The bytes used in the current buffer.
  std::byte* target_ = nullptr;
  const std::byte* source_ = nullptr;
  std::size_t unfetched_ = 0;
};

}  // namespace rumor::cuda
