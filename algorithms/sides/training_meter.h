#pragma once

#include <cstdint>
#include <utility>

namespace rumor {

/// Counts a peer's steps, and the time that it spends on them. The time in which it sleeps, hangs
/// or does something else does not count.
class TrainingMeter {
 public:
  struct Reading {
    std::uint64_t steps = 0;
    double seconds = 0;
  };

  /// The next steps count from this progress.
  explicit TrainingMeter(std::uint64_t progress = 0) : progress_(progress) {}

  const Reading& reading() const { return reading_; }

  void tick(double seconds) {
    if (this_step_ <= kLongestStep * last_step_) reading_.seconds += seconds;
    this_step_ += seconds;
  }

  void on_progress(std::uint64_t progress) {
    if (progress <= progress_) return;
    reading_.steps += progress - std::exchange(progress_, progress);
    last_step_ = std::exchange(this_step_, 0);
  }

  /// The progress has changed without any training.
  void jump_to(std::uint64_t progress) { progress_ = progress; }

 private:
  // A step counts for at most this many times as long as the step before it.
  static constexpr double kLongestStep = 4;

  Reading reading_;
  std::uint64_t progress_;
  double this_step_ = 0;
  double last_step_ = 0;
};

}  // namespace rumor
