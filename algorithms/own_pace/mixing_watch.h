#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace rumor {

/// Notices when an edge mixes far less than it should. No step waits for it, so nothing else would
/// show that.
class MixingWatch {
 public:
  struct Time {
    std::uint64_t round = 0;
    double seconds = 0;
  };

  /// What a healthy edge does.
  struct Pace {
    std::size_t interval = 1;
    std::size_t matchings = 1;  ///< The edge has one turn in this many rounds.
    double failure_timeout = 0;
  };

  /// Call this after each exchange of a slice. `has_mixed` is false if it made no pull.
  void on_exchange(bool has_mixed, std::size_t interval);
  /// Call this after each step. Returns a warning that goes after "the link to NAME", when the edge
  /// first becomes overdue.
  std::optional<std::string> check(const Time& now, const Pace& pace);
  /// Whether an edge that was overdue has since mixed all weights in good time. It says so once.
  bool take_has_recovered();

 private:
  std::optional<Time> sweep_began_;  // A sweep mixes every slice once.
  Time last_exchange_;
  double swept_ = 0;
  bool has_exchanged_ = false;
  bool is_sweep_overdue_ = false;
  bool has_warned_ = false;
  bool has_recovered_ = false;
};

}  // namespace rumor
