#pragma once

#include <optional>

#include "algorithms/own_pace/exchange.h"
#include "algorithms/own_pace/mixing_watch.h"
#include "algorithms/own_pace/run_clock.h"

namespace rumor {

/// What a peer at its own pace knows about one neighbour.
struct PacedLink {
  /// Whether both ends have weights.
  bool is_active() const { return is_subscribed && (leader || follower); }

  std::uint64_t number = 0;   ///< It tells this link from earlier links to the same peer.
  std::size_t reference = 0;  ///< The replica that holds the link's reference.
  bool opened_before_faults = false;
  bool is_subscribed = false;  ///< The neighbour has weights.
  /// Once this peer has weights, exactly one of these is set.
  std::optional<Leader> leader{};
  std::optional<Follower> follower{};
  ProgressChannel progress{};
  MixingWatch watch{};
};

}  // namespace rumor
