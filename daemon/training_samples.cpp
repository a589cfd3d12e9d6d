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
      shard_(shard_of(job, data, cluster)),
      fixed_(shard_, Random(job.seed + 1, cluster.id())),
      keeps_shard_(job.data.dirichlet.has_value()) {}

bool TrainingSamples::seek(std::span<const std::uint64_t> position) {
  keeps_shard_ = true;
  return fixed_.seek(position);
}

void TrainingSamples::follow(Gossip& gossip, const Log& log) {
  if (!keeps_shard_) {
    sampler_ = gossip.sampler(count_, job_.seed);
  } else if (job_.data.dirichlet && ValidatedOptions(job_.gossip).pace == "own") {
    log.warn(
        "the data is split by label, and each peer goes at its own pace. So the model will see "
        "less of a slow peer's classes.");
  }
}

}  // namespace rumor::daemon
