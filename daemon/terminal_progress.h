#pragma once

#include <fmt/format.h>
#include <unistd.h>

#include <chrono>
#include <cstdint>

#include "runtime/util/log.h"

namespace rumor::daemon {

/// Tells a person at a terminal how far the training is. Anywhere else it says nothing, because
/// `rumor launch` and other programs read the run log.
class TerminalProgress {
 public:
  /// `log` must outlive this.
  TerminalProgress(const Log& log, std::int64_t steps) : log_(log), steps_(steps) {}

  /// Logs the first call, and then one call every 10 s.
  void show(std::int64_t step, double loss, std::size_t peers) {
    const auto now = std::chrono::steady_clock::now();
    if (!is_terminal_ || now < next_) return;
    next_ = now + std::chrono::seconds(10);
    log_.info(fmt::format("step {} of {}, loss {:.4g}, peers: {}", step, steps_, loss, peers));
  }

 private:
  const Log& log_;
  const std::int64_t steps_;
  const bool is_terminal_ = isatty(STDERR_FILENO) == 1;
  std::chrono::steady_clock::time_point next_;
};

}  // namespace rumor::daemon
