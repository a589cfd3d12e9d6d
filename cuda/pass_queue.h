#pragma once

#include <deque>
#include <functional>
#include <vector>

#include "cuda/device.h"

namespace rumor::cuda {

/// Bytes in pinned memory, and the place where kernels see them. The two may be the same.
struct Staged {
  std::byte* host = nullptr;
  std::byte* device = nullptr;
  std::size_t size = 0;
};

/// Memory from which queued passes take what they send to the device and get back from it.
class StagingArea {
 public:
  StagingArea() = default;
  /// `device` may be smaller than `pinned`. Beyond its end, kernels use the pinned memory itself.
  StagingArea(Memory pinned, Memory device)
      : pinned_(std::move(pinned)), device_(std::move(device)) {}

  std::size_t size() const { return pinned_.size(); }
  bool has_room(std::size_t bytes) const { return used_ + bytes <= size(); }
  /// `bytes` must be a multiple of the alignment that the kernels need.
  Staged take(std::size_t bytes);
  void clear() { used_ = 0; }

 private:
  Memory pinned_;
  Memory device_;
  std::size_t used_ = 0;
};

/// Orders the host's work before and after the kernels of queued passes.
///
/// CUDA's own thread fills a pass's inputs, and a side stream uploads them. Neither waits for the
/// caller's stream, so both overlap a backward pass that is still running. Only `settle` blocks.
class PassQueue {
 public:
  using HostWork = std::function<void()>;

  /// After an exception, CUDA may still be about to run some `fill`.
  ~PassQueue();

  /// Has `fill` write the host side of `input`, and uploads that.
  void upload(const Staged& input, HostWork fill);
  /// Makes later work on `stream` wait for the uploads so far.
  void begin_kernels(cudaStream_t stream);
  /// Marks the end of a pass's kernels on `stream`.
  void end_kernels(cudaStream_t stream);
  /// `settle` will download `output`, and then call `collect`.
  void download(const Staged& output, HostWork collect);

  bool is_empty() const { return fills_.empty(); }
  /// Waits for the kernels, but for no later work on their stream, and collects their outputs.
  void settle();

 private:
  Owned<cudaStream_t> stream_ = make_stream();
  Owned<cudaEvent_t> uploaded_ = make_event();
  Owned<cudaEvent_t> computed_ = make_event();
  // The wait for this one lasts as long as a training step, so it must not spin.
  Owned<cudaEvent_t> downloaded_ = make_event(cudaEventBlockingSync);
  std::deque<HostWork> fills_;
  std::vector<std::pair<Staged, HostWork>> outputs_;
};

}  // namespace rumor::cuda
