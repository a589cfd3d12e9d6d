#pragma once

#include <rumor/torch.h>

#include <optional>
#include <span>
#include <vector>

#include "daemon/data/split.h"
#include "daemon/job.h"
#include "runtime/discovery/discovery.h"
#include "runtime/util/log.h"

namespace rumor::daemon {

/// The samples that one peer trains on. They come from the run's sampler, whose shares follow the
/// members. A peer keeps a fixed shard instead if the job splits the data by label, or if its
/// checkpoint has a position in such a shard.
class TrainingSamples {
 public:
  /// Throws InvalidArgument if there are fewer samples than peers.
  TrainingSamples(const Job& job, const Dataset& data, const ClusterSpec& cluster);

  /// Goes on from a checkpoint's position in a fixed shard. Returns false if it is of another
  /// shard.
  [[nodiscard]] bool seek(std::span<const std::uint64_t> position);
  /// Call this before the first batch, and after any `seek`. `gossip` must outlive the last batch.
  void follow(Gossip& gossip, const Log& log);

  std::vector<std::size_t> next(std::size_t count) {
    return sampler_ ? sampler_->next(count) : fixed_.next(count);
  }
  /// How many samples this peer takes per epoch.
  std::size_t share() const { return sampler_ ? sampler_->share() : shard_.size(); }
  /// It is empty for the run's sampler, whose position is in the peer's own checkpoint.
  std::vector<std::uint64_t> position() const {
    return sampler_ ? std::vector<std::uint64_t>() : fixed_.position();
  }
  std::size_t most_position_bytes() const { return shard_.size() * sizeof(std::uint64_t); }

 private:
  const Job& job_;
  const std::size_t count_;
  const Shard shard_;
  BatchSampler fixed_;
  bool keeps_shard_;
  std::optional<Sampler> sampler_;
};

}  // namespace rumor::daemon
