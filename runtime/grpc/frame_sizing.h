#pragma once

#include <algorithm>
#include <utility>

#include "runtime/grpc/framing.h"

namespace rumor {

/// Chooses the size of the frames that one end of a link asks the other to send.
///
/// Large frames cost less CPU. But only a whole frame shows that its sender is alive, so a frame
/// must arrive well within the failure timeout. The size therefore follows the bytes that the link
/// brings in one window, which is the time between heartbeats.
class FrameSizing {
 public:
  /// `local` says that all peers are on this machine, so that no link will suddenly slow down.
  FrameSizing(Seconds window, bool local) : window_(window), local_(local) {}

  std::size_t wanted() const { return wanted_; }

  /// Starts again from the smallest size, as on a new stream.
  void restart() { *this = FrameSizing(window_, local_); }

  /// Counts a frame that has arrived. Returns true if the size has grown.
  bool on_frame(std::size_t bytes) {
    bytes_ += bytes;
    if (bytes_ < 2 * wanted_ || size_for_window() <= wanted_) return false;
    wanted_ = size_for_window();
    return true;
  }

  /// `midway` says that a message has begun to arrive, and has not ended.
  void tick(Seconds elapsed, bool midway) {
    elapsed_ += elapsed;
    if (elapsed_ < window_) return;
    // Only a window that began and ended inside messages shows that the link can carry no more.
    if (std::exchange(was_midway_, midway) && midway)
      wanted_ = std::min(wanted_, size_for_window());
    elapsed_ = {};
    bytes_ = 0;
  }

 private:
  // The largest frames are only for the fastest links. If such a link suddenly slows down, a frame
  // must still arrive before the timeout.
  std::size_t size_for_window() const {
    const std::size_t size =
        std::max(std::min(bytes_, BytesPool::kSlabBytes), bytes_ / (local_ ? 1 : 64));
    return std::clamp(size, kLeastFrameBytes, kFramePayloadBytes);
  }

  Seconds window_;
  bool local_;
  std::size_t wanted_ = kLeastFrameBytes;
  std::size_t bytes_ = 0;
  Seconds elapsed_{0};
  bool was_midway_ = false;
};

}  // namespace rumor
