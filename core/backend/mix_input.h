#pragma once

#include <cstddef>

#include "core/buffer/bytes.h"
#include "core/buffer/pieces.h"

namespace rumor {

/// One neighbour's part in a mix.
struct MixInput {
  std::size_t replica = 0;
  float weight = 0;
  /// The neighbour's diff for the mixed round, or null if its replica is up to date.
  const Payload* diff = nullptr;
  const PartEnds* ends = nullptr;
  /// The neighbour's weights, if the rule keeps no replicas and there is no `diff`.
  const float* flat = nullptr;

  Pieces segment(std::size_t index) const {
    return ends == nullptr ? Pieces(&(*diff)[index], 1) : pieces_of(*diff, *ends, index);
  }
};

}  // namespace rumor
