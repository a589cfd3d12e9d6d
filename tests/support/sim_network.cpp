#include "tests/support/sim_network.h"

#include <utility>

#include "algorithms/gossip/rounds.h"
#include "algorithms/own_pace/own_pace.h"
#include "runtime/checkpoint/peer_state.h"

namespace rumor::test {

struct SimNetwork::Process final : Transport {
  Process(SimNetwork& network, std::size_t host, const std::vector<TensorView>& tensors,
          const Member& self)
      : network(network),
        host(host),
        engine(network.context_, self, tensors, *this, Log(self.name)) {}

  LinkId dial(const std::string& name, const Address& /*address*/) override {
    const auto found = network.hosts_.find(name);
    return network.links_.dial(
        host, found == network.hosts_.end() ? std::nullopt : std::optional(found->second));
  }
  void send(LinkId link, Message message) override {
    network.links_.send(link, std::move(message));
  }
  void cancel(LinkId link) override { network.links_.cancel(link); }

  SimNetwork& network;
  std::size_t host;
  Engine engine;
  Task task;
};

SimNetwork::SimNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
                       ValidatedOptions options, std::uint64_t seed, Pieces pieces)
    : topology_(std::move(topology)),
      options_(std::move(options)),
      schedule_(Layout(peers.at(0)), options_.compression, options_.fixed_interval),
      threads_(kernel_threads(options_)),
      random_(seed),
      links_(context_, [this](LinkId link) { enqueue(link, 0); }) {
  if (pieces == Pieces::kTiny)
    context_.least_piece_bytes = context_.least_snapshot_piece_bytes = 64;
  for (Rank rank = 0; rank < peers.size(); ++rank) hosts_[topology_.names[rank]] = rank;
  for (Rank rank = 0; rank < peers.size(); ++rank) start(rank, peers[rank], {});
}

SimNetwork::~SimNetwork() = default;

bool SimNetwork::is_quiet() const {
  return links_.longest_queue([](const Message& /*message*/) { return true; }) == 0 &&
         std::ranges::none_of(processes_, [](const auto& it) { return it && it->task; });
}

bool SimNetwork::is_running(std::size_t host) const {
  return host < processes_.size() && processes_[host] != nullptr;
}

Engine& SimNetwork::engine(std::size_t host) { return processes_[host]->engine; }

void SimNetwork::feed(std::size_t host, const std::function<void(Engine&)>& input) {
  guarded([&] { input(engine(host)); });
  collect_task(host);
}

void SimNetwork::begin(std::size_t host, Request call) {
  feed(host, [&](Engine& engine) { engine.begin(std::move(call)); });
}

std::vector<std::byte> SimNetwork::save(std::size_t host) {
  return PeerState::read(engine(host).executor(), engine(host).node().state_to_save())
      .pack(context_);
}

void SimNetwork::restore(std::size_t host, std::span<const std::byte> checkpoint) {
  const PeerState state = PeerState::unpack(context_, checkpoint);
  state.write(engine(host).executor());
  begin(host, state.node_state);
}

std::size_t SimNetwork::queued(std::size_t host) {
  const SyncProtocol& protocol = engine(host).node().protocol();
  if (const auto* own_pace = dynamic_cast<const OwnPace*>(&protocol))
    return own_pace->longest_queue();
  std::size_t most = 0;
  for (const GossipLink& link : dynamic_cast<const Rounds&>(protocol).links()) {
    most = std::max(most, link.queue.pending().size());
  }
  return most;
}

bool SimNetwork::advance() {
  if (events_.empty() || events_.top().time > now_) return false;
  const Event event = events_.top();
  events_.pop();
  if (event.link) {
    guarded([&] {
      if (const auto host = links_.deliver(*event.link)) collect_task(*host);
    });
  } else if (is_running(event.host) && processes_[event.host]->task &&
             !links_.host(event.host).frozen) {
    const Task task = std::exchange(processes_[event.host]->task, {});
    feed(event.host, [&](Engine& engine) {
      if (releases_steps_) engine.executor().allow_release([](const Clock& /*step_end*/) {});
      if (engine.node().busy()) engine.finish(Engine::run(task));
      engine.executor().allow_release(nullptr);
    });
  }
  return true;
}

void SimNetwork::settle() {
  while (advance()) {
  }
}

void SimNetwork::tick(double seconds) {
  now_ += seconds;
  links_.tick(seconds);
  for (std::size_t host = 0; host < processes_.size(); ++host) {
    if (!is_running(host) || links_.host(host).frozen) continue;
    feed(host, [&](Engine& engine) { engine.tick(seconds); });
  }
}

void SimNetwork::start(std::size_t host, const std::vector<TensorView>& tensors, Member self) {
  if (host < topology_.names.size()) {
    self.name = topology_.names[host];
    self.dial_only = topology_.is_dial_only(host);
  }
  self.id = self.contact ? topology_.id_of(self.name) : host;
  self.instance = random_.next() | 1;
  hosts_[self.name] = host;
  processes_.resize(std::max(processes_.size(), host + 1));
  processes_[host] = std::make_unique<Process>(*this, host, tensors, self);
  links_.host(host) = {&engine(host).connections(), &engine(host).node()};
  feed(host, [](Engine& engine) { engine.connections().flush(); });
}

void SimNetwork::kill(std::size_t host, bool quietly) {
  links_.drop(host, quietly);
  processes_[host].reset();
}

void SimNetwork::set_frozen(std::size_t host, bool frozen) {
  links_.host(host).frozen = frozen;
  if (!frozen) enqueue(std::nullopt, host);
}

void SimNetwork::enqueue(std::optional<LinkId> link, std::size_t host) {
  const double delay = delay_ * random_.uniform() * (random_.below(50) == 0 ? 10 : 1);
  events_.push({now_ + delay, random_.next(), link, host});
}

void SimNetwork::collect_task(std::size_t host) {
  if (Task task = engine(host).take_task()) {
    processes_[host]->task = std::move(task);
    enqueue(std::nullopt, host);
  }
}

void SimNetwork::guarded(const std::function<void()>& action) {
  if (failure_) std::rethrow_exception(failure_);
  try {
    action();
  } catch (...) {
    failure_ = std::current_exception();
    throw;
  }
}

}  // namespace rumor::test
