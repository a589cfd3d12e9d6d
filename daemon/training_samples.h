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

/// The samples that one peer trains on.
///
/// While exactly the topology's peers train in lockstep, each keeps a fixed shard, so that a job
/// and a seed give the same model in every release. As soon as the run's sampler deals anything but
/// those equal shares, the peer takes its samples from there, for good. A job that splits the data
/// by label always keeps its shards.
class TrainingSamples {
 public:
  /// Throws InvalidArgument if there are fewer samples than peers.
  TrainingSamples(const Job& job, const Dataset& data, const ClusterSpec& cluster);

  /// Goes on from a checkpoint's `position()`. Returns false if it is of another shard.
  [[nodiscard]] bool seek(std::span<const std::uint64_t> position);
  /// Call this as soon as the peer has started. `gossip` must outlive the last batch.
  void follow(Gossip& gossip, const Log& log);

  /// This peer has taken the others' weights, which are that many steps further on.
  void on_adoption(std::int64_t steps_gained);

  std::vector<std::size_t> next(std::size_t count);
  /// How many samples this peer takes per epoch.
  std::size_t share() const { return keeps_shard_ ? shard_.size() : sampler_->share(); }
  /// It is empty once the sampler has taken over, whose position is in the peer's own checkpoint.
  std::vector<std::uint64_t> position() const {
    return keeps_shard_ ? fixed_.position() : std::vector<std::uint64_t>();
  }
  std::size_t most_position_bytes() const { return shard_.size() * sizeof(std::uint64_t); }

 private:
  const Job& job_;
  const std::size_t count_;
  const std::size_t peers_;
  const Rank id_;
  const Shard shard_;
  BatchSampler fixed_;
  bool keeps_shard_ = true;
  std::uint64_t batches_ = 0;
  std::optional<Sampler> sampler_;
};

}  // namespace rumor::daemon
