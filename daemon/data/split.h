#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <vector>

#include "core/util/random.h"

namespace rumor::daemon {

using Shard = std::vector<std::size_t>;

/// Gives every sample to one peer, and at least one sample to each peer. All peers compute the same
/// split.
///
/// With `dirichlet`, each class is divided in shares drawn from a symmetric Dirichlet distribution.
/// The smaller the number, the fewer classes a peer sees. Without it, the split is even and random.
std::vector<Shard> split_samples(std::span<const std::int64_t> labels, std::size_t peers,
                                 std::optional<double> dirichlet, std::uint64_t seed);

/// Walks through a shard for ever, in a new order on each pass.
class BatchSampler {
 public:
  BatchSampler(Shard shard, Random random)
      : shard_(std::move(shard)), next_(shard_.size()), random_(random) {}

  std::vector<std::size_t> next(std::size_t count);

  /// The generator's state, the position in this pass, and this pass's order.
  std::vector<std::uint64_t> position() const;
  /// Returns false, and changes nothing, unless that is a position in the same shard.
  [[nodiscard]] bool seek(std::span<const std::uint64_t> position);

 private:
  Shard shard_;
  std::size_t next_;
  Random random_;
};

}  // namespace rumor::daemon
