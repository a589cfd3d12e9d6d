#pragma once

#include <any>

#include "algorithms/validated_options.h"
#include "core/util/thread_pool.h"
#include "topology/topology.h"

namespace rumor {

/// What stays fixed during a run. All peers of a simulation share one. The objects that it refers
/// to must outlive it, and it must outlive the engines.
struct EngineContext {
  const Topology& topology;
  const ValidatedOptions& options;
  const Schedule& schedule;
  ThreadPool& threads;
  const UpdateRule rule = options.registry_entry.make_rule({options, topology.graph, schedule});
  /// Where a sync protocol may keep what is the same for all peers, so that a simulation computes
  /// it only once.
  mutable std::any protocol_cache{};
  /// Large payloads travel in pieces of at least this size. It must be a multiple of 64.
  std::size_t least_piece_bytes = std::size_t{16} << 10;
  /// A round carries at least this much of a snapshot that is spread over several.
  std::size_t least_snapshot_piece_bytes = std::size_t{256} << 10;

  const Layout& layout() const { return schedule.layout(); }
  std::size_t flat_bytes() const { return layout().flat_size() * sizeof(float); }
  /// The size of the pieces in which a pipeline carries the weights. Each hop adds the delay of one
  /// piece, so there should be many more pieces than hops.
  std::size_t piece_bytes() const {
    return std::clamp<std::size_t>(flat_bytes() / 128 / least_piece_bytes, 1, 64) *
           least_piece_bytes;
  }
  /// Under staleness, a link that sends diffs may also hold a copy of this peer's offer.
  std::size_t replicas_per_link() const {
    if (!rule.keeps_replicas()) return 0;
    return options.staleness > 0 && rule.sends == UpdateRule::Sends::kDiffs ? 2 : 1;
  }
  /// The floats that the codecs and the update rule keep between rounds.
  std::size_t memory_size() const {
    return schedule.state_size() + rule.states.size() * layout().flat_size();
  }
};

}  // namespace rumor
