#pragma once

#include <cmath>
#include <cstddef>
#include <optional>
#include <span>

#include "core/backend/mix_input.h"
#include "core/backend/outer_step.h"
#include "core/backend/schedule.h"
#include "core/backend/window.h"

// The two passes of pairwise gossip over a slice. Its published weights p are the anchor of the
// outer step, its one state buffer is the momentum m, and a replica holds a link's reference c.
namespace rumor {

/// Takes an outer step, and then encodes p - c for a partner.
struct OfferPlan {
  Slice slice = 0;
  /// A block whose progress is not finite or passes `jump_limit` takes no step, and changes
  /// nothing.
  std::optional<OuterStep> step{};
  float jump_limit = INFINITY;
  /// The replica that holds c. Without a partner, nothing is encoded.
  std::optional<std::size_t> reference{};
  Window window{};  ///< The range of c to checksum.
  EncodeContext encoding{};
  std::span<float> rule_states{};
};

/// With q and q' the decoded offers of this peer and of its partner:
/// c += (q + q') / 2;  pull = weight * (q' - q);  x += pull;  p += pull;  m += momentum_share *
/// pull
struct ExchangePlan {
  Slice slice = 0;
  std::size_t reference = 0;
  const Payload* ours = nullptr;
  MixInput theirs{};  ///< Only its `diff` and `ends` count.
  float weight = 0;   ///< With 0, only c changes.
  float momentum_share = 0;
  std::span<float> rule_states{};
};

}  // namespace rumor
