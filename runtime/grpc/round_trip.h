#pragma once

#include <chrono>
#include <cstdint>
#include <optional>

namespace rumor {

/// The timestamps in each frame. They are in microseconds, and wrap around.
struct Stamp {
  std::uint32_t clock = 0;
  std::uint32_t echo = 0;  ///< The last clock received, plus the time since. 0 if there was none.
};

/// Measures a link's round trip with the frames that it carries anyway. So the result includes the
/// time that frames spend in queues.
class RoundTrip {
 public:
  Stamp stamp() const { return {now(), offset_ ? now() + *offset_ : 0}; }

  void hear(Stamp stamp) {
    offset_ = stamp.clock - now();
    const auto elapsed = static_cast<std::int32_t>(now() - stamp.echo);
    if (stamp.echo == 0 || elapsed < 0) return;
    seconds_ = seconds_ ? *seconds_ + (elapsed * 1e-6 - *seconds_) / 8 : elapsed * 1e-6;
  }

  std::optional<double> seconds() const { return seconds_; }

 private:
  static std::uint32_t now() {
    return static_cast<std::uint32_t>(std::chrono::steady_clock::now().time_since_epoch() /
                                      std::chrono::microseconds(1));
  }

  std::optional<std::uint32_t> offset_;
  std::optional<double> seconds_;
};

}  // namespace rumor
