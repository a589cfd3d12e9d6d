#pragma once

#include <span>
#include <vector>

#include "core/backend/cpu/live_weights.h"

namespace rumor::cpu {

/// The copies of the weights that the CPU back end works on.
struct Copies {
  LiveWeights live;
  Bytes published;
  std::vector<Bytes> replicas{};

  static std::span<float> part(const Bytes& flat, const Block& block) {
    return flat.as<float>().subspan(block.flat, block.count);
  }
};

}  // namespace rumor::cpu
