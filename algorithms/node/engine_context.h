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

  const Layout& layout() const { return schedule.layout(); }
  /// The floats that the codecs and the update rule keep between rounds.
  std::size_t memory_size() const {
    return schedule.state_size() + rule.states.size() * layout().flat_size();
  }
};

}  // namespace rumor
