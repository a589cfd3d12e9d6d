#include "runtime/sim/sim_network.h"

#include <rumor/error.h>

#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

void check_alike(const std::string& first, const std::string& other, Rank rank) {
  if (const auto lines = first_difference(first, other)) {
    throw InvalidArgument(cat("the peers have different models: peer 0 has ", lines->first,
                              " where peer ", rank, " has ", lines->second, "."));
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

struct SimNetwork::Process final : Transport {
  Process(SimNetwork& network, std::size_t host, const std::vector<TensorView>& tensors,
          const Member& self)
      : network(network),
        host(host),
        engine({network.topology_, network.options_, network.schedule_, network.threads_}, self,
               tensors, *this, Log(self.name)) {}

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
  std::optional<Task> task;
};

SimNetwork::SimNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
                       ValidatedOptions options, std::uint64_t seed)
    : topology_(std::move(topology)),
      options_(std::move(options)),
      schedule_(Layout(peers.at(0)), options_.compression, options_.interval),
      threads_(kernel_threads(options_)),
      random_(seed),
      links_(schedule_, options_.failure_timeout, [this](LinkId link) { enqueue(link, 0); }) {
  const std::string first = layout().describe();
  for (Rank rank = 0; rank < peers.size(); ++rank) {
    check_alike(first, Layout(peers[rank]).describe(), rank);
    hosts_[topology_.names[rank]] = rank;
  }
  check_own_memory(peers, layout());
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
    const Task task = *std::exchange(processes_[event.host]->task, std::nullopt);
    feed(event.host, [&](Engine& engine) {
      if (engine.node().busy()) engine.finish(engine.perform(task));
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
  if (std::optional<Task> task = engine(host).take_task()) {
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

}  // namespace rumor
