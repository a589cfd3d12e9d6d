#include "cuda/channel.h"

#include <algorithm>
#include <cstring>

namespace rumor::cuda {

Channel::Channel() = default;

// After an exception, a copy may still be using the buffers.
Channel::~Channel() { drain(); }

void Channel::follow(cudaStream_t stream) {
  check(cudaEventRecord(fence_.get(), stream), "mark the caller's stream");
  check(cudaStreamWaitEvent(stream_.get(), fence_.get(), 0), "wait for the caller's stream");
}

void Channel::wait() { check(cudaStreamSynchronize(stream_.get()), "finish its work"); }

void Channel::begin_upload(void* device) {
  target_ = static_cast<std::byte*>(device);
  used_ = 0;
}

void Channel::put(const void* bytes, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const std::size_t size = std::min(count - done, kBufferBytes - used_);
    std::byte* place = await_current();
    if (bytes != nullptr) std::memcpy(place, static_cast<const std::byte*>(bytes) + done, size);
    done += size;
    used_ += size;
    if (used_ == kBufferBytes) send_current();
  }
}

void Channel::end_upload(cudaStream_t stream) {
  if (used_ > 0) send_current();
  check(cudaEventRecord(fence_.get(), stream_.get()), "mark the end of a copy");
  check(cudaStreamWaitEvent(stream, fence_.get(), 0), "make the caller's stream wait");
}

void Channel::upload(void* device, const void* bytes, std::size_t count, cudaStream_t stream) {
  begin_upload(device);
  put(bytes, count);
  end_upload(stream);
}

void Channel::begin_download(const void* device, std::size_t count) {
  source_ = static_cast<const std::byte*>(device);
  unfetched_ = count;
  used_ = 0;
  fetch_into(buffers_[current_]);
  fetch_into(buffers_[current_ ^ 1]);
}

void Channel::take(void* bytes, std::size_t count) {
  for (std::size_t done = 0; done < count;) {
    const std::size_t size = std::min(count - done, kBufferBytes - used_);
    const std::byte* place = await_current();
    if (bytes != nullptr) std::memcpy(static_cast<std::byte*>(bytes) + done, place, size);
    done += size;
    used_ += size;
    if (used_ < kBufferBytes) continue;
    fetch_into(buffers_[current_]);
    current_ ^= 1;
    used_ = 0;
  }
}

void Channel::download(void* bytes, const void* device, std::size_t count, cudaStream_t stream) {
  follow(stream);
  begin_download(device, count);
  take(bytes, count);
}

// Waits until no copy uses the current buffer, and returns its next byte.
std::byte* Channel::await_current() {
  const Buffer& buffer = buffers_[current_];
  if (used_ == 0) check(cudaEventSynchronize(buffer.copied.get()), "finish a kernel or a copy");
  return buffer.memory.get() + used_;
}

void Channel::send_current() {
  const Buffer& buffer = buffers_[current_];
  check(cudaMemcpyAsync(target_, buffer.memory.get(), used_, cudaMemcpyHostToDevice, stream_.get()),
        "copy to the GPU");
  check(cudaEventRecord(buffer.copied.get(), stream_.get()), "mark the end of a copy");
  target_ += used_;
  current_ ^= 1;
  used_ = 0;
}

void Channel::fetch_into(Buffer& buffer) {
  const std::size_t size = std::min(unfetched_, kBufferBytes);
  if (size == 0) return;
  check(cudaMemcpyAsync(buffer.memory.get(), source_, size, cudaMemcpyDeviceToHost, stream_.get()),
        "copy from the GPU");
  check(cudaEventRecord(buffer.copied.get(), stream_.get()), "mark the end of a copy");
  source_ += size;
  unfetched_ -= size;
}

}  // namespace rumor::cuda
