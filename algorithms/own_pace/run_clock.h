#pragma once

#include <map>
#include <optional>

#include "algorithms/node/requests.h"

namespace rumor {

/// The clock of a run in which no peer waits.
///
/// A step takes a peer to its next round, or else to the furthest round that it has heard of. So a
/// slow peer serves several rounds in one step.
///
/// The progress is the count of the fastest peer's steps. Peers that share a core run in bursts,
/// and their bursts must not add up. So a peer raises the progress only once it has made up for the
/// steps that it is behind.
class RunClock {
 public:
  /// Takes in what a neighbour on this peer's side has said.
  void hear(const Progress& news);
  /// The fastest peer may be gone, so this peer's next step counts.
  void forgive_lag() { lag_ = 0; }
  /// This peer has other weights now, so what it has heard no longer counts.
  void reset(const Clock& own);

  const Clock& furthest() const { return furthest_; }
  /// Returns where a step takes a peer whose clock is `own`. It does not pass `last_round`.
  Clock step(const Clock& own, std::optional<std::uint64_t> last_round);

 private:
  Clock furthest_;
  std::uint64_t lag_ = 0;
};

/// The Progress messages of one link. Each replaces the one before, so a slow link just carries
/// fewer, and no queue grows.
class ProgressChannel {
 public:
  /// Returns false if the message acknowledges more than was sent.
  [[nodiscard]] bool receive(const Progress& news);
  /// The neighbour's last message.
  const std::optional<Progress>& heard() const { return heard_; }

  /// The furthest round that the neighbour is known to have heard of.
  std::uint64_t known_round() const;

  void add_jumps(const JumpReport& jumps) { jumps_.merge(jumps); }
  /// The next message goes out even if it has no news, as soon as the link has room.
  void repeat() { must_repeat_ = true; }
  /// The same, if the neighbour may not know that the run has reached that progress.
  void repeat_unless_known(std::uint64_t progress) {
    must_repeat_ = must_repeat_ || known_progress() < progress;
  }
  /// Returns the message to send, if one is due and the link has room. An `urgent` one always goes.
  /// This fills in the jumps and the acknowledgement.
  std::optional<Progress> send(Progress now, bool urgent);

 private:
  std::uint64_t known_progress() const;
  bool has_news(const Progress& now) const;

  Progress told_;
  std::optional<Progress> heard_;
  JumpReport jumps_;
  std::uint64_t sent_ = 0;
  std::uint64_t received_ = 0;
  bool must_repeat_ = true;
};

}  // namespace rumor
