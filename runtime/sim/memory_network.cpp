#include "runtime/sim/memory_network.h"

#include "algorithms/node/validation.h"

namespace rumor {

struct MemoryNetwork::Endpoint final : Transport {
  Endpoint(MemoryNetwork& owner, const Member& self, const std::vector<TensorView>& tensors)
      : network(owner), engine(owner.context_, self, tensors, *this, Log(self.name)) {}

  LinkId dial(const std::string& name, const Address& /*address*/) override {
    const LinkId link = network.link_owners_.size();
    const Rank self = engine.node().member_list().self().id;
    network.link_owners_.insert(network.link_owners_.end(), {self, network.topology_.id_of(name)});
    to_other_end(link, [this, link, self](Engine& listener) {
      const Hello answer = listener.node().membership().hello();
      listener.connections().on_open(link + 1, engine.node().membership().hello());
      engine.connections().on_open(link, answer);
      network.post(self, [](Engine& /*only_runs_its_tasks*/) {});
    });
    return link;
  }

  void send(LinkId link, Message message) override {
    to_other_end(link, [this, link, message = std::move(message)](Engine& other) {
      other.connections().on_message(link ^ 1, message, validate(network.context_, message));
    });
  }

  void cancel(LinkId link) override {
    to_other_end(link, [link](Engine& other) {
      other.connections().on_end(link ^ 1, "", {LinkEnd::Kind::kLost, "the connection closed"});
    });
  }

  void to_other_end(LinkId link, std::function<void(Engine&)> input) {
    network.post(network.link_owners_[link ^ 1], std::move(input));
  }

  MemoryNetwork& network;
  Engine engine;
};

MemoryNetwork::MemoryNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
                             const Options& options)
    : topology_(std::move(topology)),
      options_(options),
      schedule_(Layout(peers.at(0)), options_.compression, options_.fixed_interval),
      threads_(kernel_threads(options_)) {
  for (Rank rank = 0; rank < peers.size(); ++rank) {
    const Member self = {.name = topology_.names[rank], .id = rank, .instance = rank + 1};
    endpoints_.push_back(std::make_unique<Endpoint>(*this, self, peers[rank]));
    post(rank, [](Engine& engine) { engine.connections().flush(); });
  }
  settle();
}

MemoryNetwork::~MemoryNetwork() = default;

Engine& MemoryNetwork::engine(Rank rank) { return endpoints_[rank]->engine; }

void MemoryNetwork::begin(Rank rank, const Request& request) {
  post(rank, [request](Engine& engine) { engine.begin(request); });
}

void MemoryNetwork::settle() {
  if (failure_) std::rethrow_exception(failure_);
  try {
    for (; !inputs_.empty(); inputs_.pop_front()) {
      Engine& peer = engine(inputs_.front().first);
      inputs_.front().second(peer);
      while (const Task task = peer.take_task()) peer.finish(Engine::run(task));
    }
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

}  // namespace rumor
