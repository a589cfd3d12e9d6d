#pragma once

#include <deque>
#include <optional>

#include "algorithms/node/messages.h"

namespace rumor {

/// Pairs the rounds of a link's two ends under `staleness`, so that mixing keeps the mean.
///
/// The two ends may be many rounds apart. Their pulls cancel only if both compare the same two sets
/// of weights. So each end marks one publication as its *offer*, and the n-th offers of the two
/// ends form a pair. An end mixes that pair in its first round in which it has both, and then makes
/// its next offer. Until then it goes on without mixing on this link.
class Offers {
 public:
  struct Pair {
    std::uint64_t number = 0;  ///< How many pairs came before it on this link.
    Publication ours;          ///< Only the header. With degree 0, it must not be mixed.
    std::optional<std::uint64_t> their_round;  ///< None if their offer must not be mixed.
    bool is_copied = false;  ///< Our offered weights are in a copy, because p has changed since.
  };

  /// Marks the publication as an offer, unless our last one still waits for its pair.
  void on_send(Publication& publication);
  /// Returns false if the neighbour has made an offer out of turn.
  [[nodiscard]] bool on_receive(const Publication& publication);
  /// Our weights have been replaced, so our waiting offer must not be mixed.
  void withdraw();

  /// The replica must not pass this round, because it has yet to be mixed.
  std::uint64_t last_round_to_apply() const;
  std::optional<Pair> take_pair();
  /// Call this before p changes. Returns whether p must now be copied, for our waiting offer.
  bool take_needs_copy();

 private:
  std::optional<Publication> ours_;
  bool is_copied_ = false;
  std::deque<std::optional<std::uint64_t>> their_rounds_;
  std::uint64_t pairs_ = 0;
};

}  // namespace rumor
