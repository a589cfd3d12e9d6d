#pragma once

#include <deque>
#include <optional>

#include "algorithms/node/messages.h"
#include "core/codec/compression.h"

namespace rumor {

/// How many turns a reference needs to get from zero to the weights, closely enough to pull.
/// Offers that are built on a distant reference differ mostly by the codec's error.
double turns_to_warm_up(const Compression& compression);

/// What pairwise gossip knows about a link, besides what GossipLink has.
///
/// Both ends must have the same reference, though not a good one. Its id is a hash of all the
/// exchanges that have changed it, and each offer names that id. So whatever makes one end miss an
/// exchange, both notice at the next, and both start again from zero.
struct PairLink {
  static constexpr std::uint64_t kZeros = 0;            ///< The id of a reference of zeros.
  static constexpr std::uint64_t kStartingWeights = 1;  ///< The id of the founders' first one.

  bool is_warm() const { return cold_turns < 1e-6; }
  /// Removes this peer's offers up to `round`, and returns the one of that round.
  std::optional<Publication> take_offer(std::uint64_t round);
  /// Both ends add this round's offers to the reference.
  void on_exchange(const Publication& ours, std::size_t interval);
  /// The offers in flight still change the reference, but no longer pull.
  void withdraw_offers();

  std::uint64_t id = kZeros;
  double cold_turns = 0;
  bool must_clear = true;            ///< The back end does not hold those zeros yet.
  std::deque<Publication> offers{};  ///< This peer's offers that are in flight.
};

}  // namespace rumor
