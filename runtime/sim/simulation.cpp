#include <rumor/simulation.h>

#include <algorithm>

#include "algorithms/allreduce/gradients.h"
#include "algorithms/collectives/tree_mean.h"
#include "core/util/text.h"
#include "runtime/discovery/discovery.h"
#include "runtime/sim/memory_network.h"

namespace rumor {
namespace {

Rank checked_rank(int rank, int size) {
  if (rank < 0 || rank >= size) {
    throw InvalidArgument(cat("there is no peer ", rank, ". Ranks go from 0 to ", size - 1, "."));
  }
  return rank;
}

void check_peers(const std::vector<std::vector<TensorView>>& peers) {
  const Layout layout(peers.at(0));
  const std::string first = layout.describe();
  std::map<const void*, Rank> owners;
  for (Rank rank = 0; rank < peers.size(); ++rank) {
    const std::string own = Layout(peers[rank]).describe();
    if (const auto lines = first_difference(first, own)) {
      throw InvalidArgument(cat("the peers have different models: peer 0 has ", lines->first,
                                " where peer ", rank, " has ", lines->second, "."));
    }
    // Memory that two peers share would be mixed twice per round.
    for (const std::size_t tensor : layout.weights()) {
      if (layout[tensor].count == 0) continue;
      if (const auto [owner, added] = owners.emplace(peers[rank][tensor].data, rank); !added) {
        throw InvalidArgument(cat("peers ", owner->second, " and ", rank, " share the memory of ",
                                  quote(layout[tensor].name), ". Give each its own copy."));
      }
    }
  }
}

void call_all(MemoryNetwork& network, const Request& request) {
  for (Rank rank = 0; rank < network.context().topology.names.size(); ++rank)
    network.begin(rank, request);
  network.settle();
}

}  // namespace

Simulation::Simulation(const std::vector<std::vector<TensorView>>& peers, const std::string& graph,
                       const Options& options) {
  Topology topology =
      make_topology(graph.empty() ? options.graph : graph, peers.size(), "Simulation");
  apply_default_graph(topology, options);
  for (const std::string& notice : topology.notices) Log("simulation").info(notice);
  check_peers(peers);
  network_ = std::make_unique<MemoryNetwork>(peers, std::move(topology), options);
}

Simulation::~Simulation() = default;

int Simulation::size() const { return static_cast<int>(network_->context().topology.names.size()); }

std::vector<int> Simulation::neighbours(int rank) const {
  const auto& ranks = network_->context().topology.graph.neighbours(checked_rank(rank, size()));
  return {ranks.begin(), ranks.end()};
}

Stats Simulation::stats(int rank) const {
  return network_->engine(checked_rank(rank, size())).stats();
}

void Simulation::step() { call_all(*network_, StepRequest{}); }

void Simulation::use_stream(void* stream) {
  for (int rank = 0; rank < size(); ++rank)
    network_->engine(rank).executor().backend().use_stream(stream);
}

void Simulation::reduce_gradients(const std::vector<std::vector<TensorView>>& gradients) {
  if (std::ssize(gradients) != size()) {
    throw InvalidArgument(
        cat("there are gradients of ", gradients.size(), " peers, but ", size(), " peers."));
  }
  for (Rank rank = 0; rank < gradients.size(); ++rank) {
    check_gradients(network_->engine(rank).executor(), gradients[rank]);
  }
  if (!network_->context().options.registry_entry.reduces_gradients) return;
  for (Rank rank = 0; rank < gradients.size(); ++rank) {
    network_->begin(rank, ReduceRequest{gradients[rank]});
  }
  network_->settle();
}

void Simulation::average() { call_all(*network_, CollectiveRequest{Purpose::kAverage}); }
void Simulation::resync() { call_all(*network_, ResyncRequest{}); }

void Simulation::resync(int rank) {
  network_->begin(checked_rank(rank, size()), ResyncRequest{});
  network_->settle();
}

std::vector<Array> Simulation::replica(int rank, int neighbour) {
  const std::vector<int> choices = neighbours(rank);
  if (std::ranges::find(choices, neighbour) == choices.end()) {
    throw InvalidArgument(cat("peer ", neighbour, " is not a neighbour of peer ", rank,
                              ", whose neighbours are [", join(choices), "]."));
  }
  network_->begin(rank, ReplicaRequest{static_cast<Rank>(neighbour)});
  network_->settle();
  const Outcome outcome = network_->engine(rank).take_outcome();
  if (outcome.error) throw InvalidArgument(*outcome.error);
  return unpack_flat(network_->context().layout(), outcome.payload[0]);
}

}  // namespace rumor
