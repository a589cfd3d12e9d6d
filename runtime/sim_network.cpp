#include "runtime/sim_network.h"

#include <rumor/error.h>

#include <utility>

#include "core/text.h"

namespace rumor {
namespace {

void check_alike(const Layout& first, const Layout& other, Rank rank) {
  const auto describe = [](const Layout& layout, std::size_t tensor) {
    return tensor < layout.tensors().size() ? layout[tensor].describe() : "no more tensors";
  };
  for (std::size_t i = 0; i < std::max(first.tensors().size(), other.tensors().size()); ++i) {
    if (describe(first, i) != describe(other, i)) {
      throw InvalidArgument(cat("the peers have different models: peer 0 has ", describe(first, i),
                                " where peer ", rank, " has ", describe(other, i), "."));
    }
  }
}

// One memory behind two peers would be mixed twice a round.
void check_own_memory(const std::vector<std::vector<TensorView>>& peers, const Layout& layout) {
  std::map<const void*, Rank> owners;
  for (Rank rank = 0; rank < peers.size(); ++rank) {
    for (const std::size_t tensor : layout.weights()) {
      if (layout[tensor].count == 0) continue;
      if (const auto [owner, added] = owners.emplace(peers[rank][tensor].data, rank); !added) {
        throw InvalidArgument(cat("peers ", owner->second, " and ", rank, " share the memory of ",
                                  quote(layout[tensor].name), ". Give each its own copy."));
      }
    }
  }
}

}  // namespace

// Gives an engine one input, and queues the messages and the task that come of it.
template <typename Input>
void SimNetwork::feed(Rank rank, const Input& input) {
  if (failure_) std::rethrow_exception(failure_);
  Member& peer = peers_[rank];
  try {
    input(*peer.engine);
  } catch (const Violation& violation) {
    failure_ = std::make_exception_ptr(PeerFailure(describe(violation, topology_)));
  } catch (...) {
    failure_ = std::current_exception();
  }
  if (failure_) std::rethrow_exception(failure_);

  for (Envelope& envelope : peer.engine->take_outbox()) {
    peers_[envelope.to].inbox[rank].push_back(std::move(envelope.message));
    events_.push_back({envelope.to, rank});
  }
  if (auto task = peer.engine->node().next_task()) {
    peer.task = std::move(task);
    events_.push_back({rank, std::nullopt});
  }
}

SimNetwork::SimNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
                       const Rules& rules, std::uint64_t seed)
    : topology_(std::move(topology)),
      schedule_(Layout(peers.at(0)), rules.codec, rules.interval),
      threads_(kernel_threads(rules)),
      random_(seed) {
  for (Rank rank = 1; rank < peers.size(); ++rank) check_alike(layout(), Layout(peers[rank]), rank);
  check_own_memory(peers, layout());
  for (Rank rank = 0; rank < peers.size(); ++rank) {
    peers_.push_back({std::make_unique<Engine>(rank, topology_, rules, schedule_, threads_,
                                               peers[rank], Log(topology_.names[rank]))});
  }
  for (Rank rank = 0; rank < peers.size(); ++rank) feed(rank, [](Engine& /*engine*/) {});
}

void SimNetwork::begin(Rank rank, Call call) {
  feed(rank, [&](Engine& engine) { engine.begin(std::move(call)); });
}

void SimNetwork::leave(Rank rank) {
  feed(rank, [](Engine& engine) { engine.node().leave(); });
}

bool SimNetwork::advance() {
  if (events_.empty()) return false;
  std::swap(events_[random_.below(events_.size())], events_.back());
  const Event event = events_.back();
  events_.pop_back();
  Member& peer = peers_[event.to];
  feed(event.to, [&](Engine& engine) {
    if (!event.from) return engine.finish(engine.perform(*std::exchange(peer.task, std::nullopt)));
    std::deque<Message>& link = peer.inbox[*event.from];
    engine.receive(*event.from, std::move(link.front()));
    link.pop_front();
  });
  return true;
}

void SimNetwork::settle() {
  while (advance()) {
  }
}

}  // namespace rumor
