#include "daemon/training_samples.h"

#include "algorithms/validated_options.h"

namespace rumor::daemon {
namespace {

// The topology's peers divide all samples among them. A newcomer draws a share of the same size.
Shard shard_of(const Job& job, const Dataset& data, const ClusterSpec& cluster) {
  const std::size_t peers = cluster.topology.names.size();
  const Rank id = cluster.id();
  return split_samples(data.train.labels, peers, job.data.dirichlet,
                       job.seed + (id < peers ? 0 : id))[id % peers];
}

}  // namespace

TrainingSamples::TrainingSamples(const Job& job, const Dataset& data, const ClusterSpec& cluster)
    : job_(job),
      count_(data.train.labels.size()),
      peers_(cluster.topology.names.size()),
      id_(cluster.id()),
      shard_(shard_of(job, data, cluster)),
      fixed_(shard_, Random(job.seed + 1, id_)) {}

bool TrainingSamples::seek(std::span<const std::uint64_t> position) {
  if (position.empty() && !job_.data.dirichlet) keeps_shard_ = false;
  return position.empty() || fixed_.seek(position);
}

void TrainingSamples::follow(Gossip& gossip, const Log& log) {
  const bool is_own_pace = ValidatedOptions(job_.gossip).pace == "own";
  if (!job_.data.dirichlet) {
    sampler_ = gossip.sampler(count_, job_.seed);
    const bool has_joined = id_ >= peers_ || gossip.stats().progress > 0;
    if (is_own_pace || has_joined || job_.gossip.start_peers > 0) keeps_shard_ = false;
  } else if (is_own_pace) {
    log.warn(
        "the data is split by label, and each peer goes at its own pace. So the model will see "
        "less of a slow peer's classes.");
  }
}

// The others have gone on without this peer, and so have left their shards. That is not so if they
// have only resumed from the next checkpoint.
void TrainingSamples::on_adoption(std::int64_t steps_gained) {
  constexpr std::uint64_t kFirstBatches = 8;
  const bool has_only_resumed = batches_ <= kFirstBatches && steps_gained <= job_.checkpoint_every;
  if (sampler_ && !has_only_resumed) keeps_shard_ = false;
}

// With equal shares among the topology's peers, the sampler gives this peer every n-th position.
std::vector<std::size_t> TrainingSamples::next(std::size_t count) {
  if (!sampler_) return fixed_.next(count);
  ++batches_;
  const std::uint64_t before = sampler_->position();
  const std::vector<std::size_t> dealt = sampler_->next(count);
  const std::uint64_t last = sampler_->position() - 1;
  keeps_shard_ = keeps_shard_ && last % peers_ == id_ && (last - before) / peers_ == count - 1;
  return keeps_shard_ ? fixed_.next(count) : dealt;
}

}  // namespace rumor::daemon
