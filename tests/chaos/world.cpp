#include "tests/chaos/world.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "algorithms/interval/intervals.h"
#include "core/util/text.h"

namespace rumor::test {
namespace {

constexpr std::size_t kCount = 48;
constexpr std::size_t kTensors = 3;
constexpr std::size_t kMostHosts = 200;
// A diff in these codecs has three parts, so at interval 1 the first travels as a head.
constexpr const char* kThreeParts = "minmax8; minmax8:block=8 for w1; fp32 for w2";
constexpr double kMoment = 0.02;

// No edge may join two of them.
void make_some_dial_only(Topology& topology, Random& random) {
  topology.addresses.assign(topology.names.size(), {"host", 1});
  for (Rank rank = 0; rank < topology.names.size(); ++rank) {
    const auto dials = [&](Rank other) { return topology.is_dial_only(other); };
    if (random.below(3) == 0 && std::ranges::none_of(topology.graph.neighbours(rank), dials)) {
      topology.addresses[rank] = {};
    }
  }
}

// Whether this is the mean over some hosts, each counted once, of what `begin_mean` gives.
bool is_right_mean(const std::vector<double>& mean, std::size_t caller) {
  double callers = 0;
  double sum = 0;
  for (std::size_t host = 0; host < kMostHosts; ++host) {
    if (mean.at(host) == 0) continue;
    if (mean[host] != mean[caller]) return false;
    callers += 1;
    sum += static_cast<double>(host * host);
  }
  return mean[caller] == 1 / callers && mean.back() == sum / callers;
}

}  // namespace

World::World(std::uint64_t seed) : random_(seed, 1) {
  const std::array graphs = {
      "ring",     "torus",    "random", "exponential", "ring", "shift_one", "one_peer_exponential",
      "weighted", "hypercube"};
  const std::size_t size = 2 + random_.below(random_.below(16) == 0 ? 63 : 10);
  std::string graph =
      size < 7 && random_.below(6) == 0 ? "complete" : graphs[random_.below(graphs.size())];
  // So many links would only take time.
  if (size > 16 && graph == "shift_one") graph = "one_peer_exponential";
  options_ = {.codec = random_.below(3) == 0 ? "fp32:block=16" : kThreeParts,
              .interval = std::array{"1", "2", "3", "auto"}[random_.below(4)],
              .overlap = random_.below(3) > 0,
              .init = random_.below(4) == 0 ? "keep" : "broadcast",
              .failure_timeout = kTimeout,
              .threads = 1,
              .staleness = random_.below(2) == 0 ? 0 : static_cast<int>(random_.below(5))};
  const std::size_t algorithm = random_.below(9);
  if (algorithm == 0) {
    options_.algorithm = "choco";
    options_.codec =
        std::array{"sign:block=16", "topk:ratio=0.2", "sketch:ratio=4"}[random_.below(3)];
    options_.float_steps = static_cast<int>(random_.below(20));
  } else if (algorithm < 3) {
    options_.algorithm = "allreduce";
    options_.codec = std::array{"minmax8", "twobit", "terngrad:shared=true",
                                "randomk:ratio=0.5"}[random_.below(4)];
    options_.interval = 1;
    options_.staleness = 0;
  } else if (algorithm > 5) {
    options_.algorithm = "pairwise";
    if (algorithm == 6) options_.codec = "minmax4:block=4";
    if (random_.below(2) == 0) options_.outer_momentum = 0.9;
  }
  Topology topology = make_topology(graph == "weighted" ? "ring" : graph, size, "");
  for (const Edge& edge : graph == "weighted" ? topology.graph.edges() : std::vector<Edge>()) {
    topology.graph.weights[edge] = edge.first == 1 ? 0.7 : 0.1;
  }
  if (topology.graph.rotation != Rotation::kNone) {
    if (algorithm == 0) options_.algorithm = "allreduce";
    if (algorithm == 0) options_.interval = 1;
    if (!is_pairwise()) options_.staleness = 0;
  }
  options_.skew_correction = algorithm == 5 && options_.staleness == 0 && graph != "shift_one";
  if (is_pairwise() && random_.below(2) == 0) {
    options_.pace = "own";
    options_.overlap = true;
    options_.staleness = 0;
  }
  if (random_.below(4) == 0) options_.start_peers = 1 + static_cast<int>(random_.below(size));
  const bool has_pieces = random_.below(2) == 0;
  const bool nat = random_.below(4) == 0;
  if (nat) make_some_dial_only(topology, random_);
  setup_ = cat(size, " peers on ", graph, nat ? " with some dial-only" : "", ", ",
               options_.algorithm, ", ", options_.codec, ", interval ", options_.interval.text(),
               ", overlap ", options_.overlap, ", init ", options_.init, ", staleness ",
               options_.staleness, ", skew_correction ", options_.skew_correction,
               options_.outer_momentum ? ", full momentum" : "", ", pace ", options_.pace,
               ", start_peers ", options_.start_peers, has_pieces ? ", in pieces" : "");

  std::vector<std::vector<TensorView>> views;
  views.reserve(size);
  for (Rank rank = 0; rank < size; ++rank) {
    views.push_back(
        users_.emplace_back(User{Weights(random_values(kCount, rank))}).weights.views(kTensors));
  }
  network_ = std::make_unique<SimNetwork>(
      views, std::move(topology), ValidatedOptions(options_), seed,
      has_pieces ? SimNetwork::Pieces::kTiny : SimNetwork::Pieces::kReal);
  network_->set_delay(std::array{0.0, 0.004, 0.02}[random_.below(3)]);
}

std::vector<std::size_t> World::living() {
  std::vector<std::size_t> found;
  for (std::size_t host = 0; host < hosts(); ++host) {
    if (network_->is_running(host) && !node(host).membership().has_left()) found.push_back(host);
  }
  return found;
}

bool World::has_weights(std::size_t host) { return node(host).membership().hello().run != 0; }

bool World::is_idle(std::size_t host) {
  return !node(host).busy() && !node(host).membership().has_left() && !users_[host].call &&
         !network_->links().host(host).frozen;
}

bool World::is_finishing(std::size_t host) const {
  return users_[host].call && std::holds_alternative<FinishRequest>(*users_[host].call);
}

std::string World::describe(std::size_t host) {
  const Node& it = node(host);
  const auto names = [&](const auto& ids) {
    std::vector<std::string> all;
    all.reserve(ids.size());
    for (const Rank id : ids) all.push_back(it.member_list().name(id));
    return cat("[", join(all), "]");
  };
  const auto& call = users_[host].call;
  const auto* collective = call ? std::get_if<CollectiveRequest>(&*call) : nullptr;
  return cat(it.member_list().self().name, has_weights(host) ? "" : " starting",
             it.member_list().self().dial_only ? " dial-only" : "",
             it.member_list().self().searching ? " searching" : "",
             call ? cat(" call ", call->index()) : "",
             collective != nullptr ? cat(".", static_cast<int>(collective->purpose)) : "",
             " round ", it.protocol().clock().round, " view ", it.member_list().view() % 1000,
             " of ", it.member_list().present().size(), " links ", names(it.membership().links()),
             " awaits ", names(it.protocol().awaited()));
}

void World::restart(std::size_t host, float weight) {
  User& user = users_[host];
  // Restarted peers that are a quorum may found the run again, with their own weights.
  user.weights.set(Values(kCount, weight == kForeign && options_.start_peers > 0 ? 0 : weight));
  user.call.reset();
  user.nans = 0;
  network_->start(host, user.weights.views(kTensors), user.self);
}

void World::add_newcomer(std::size_t contact, bool dial_only) {
  Member& self = users_.emplace_back(User{Weights(Values(kCount))}).self;
  self.name = cat("new", hosts() - 1);
  self.dial_only = dial_only;
  self.contact = node(contact).member_list().self().id;
  restart(hosts() - 1);
}

void World::begin(std::size_t host, Request call) {
  if (auto* step = std::get_if<StepRequest>(&call)) {
    weights(host).nudge(random_.next());
    step->seconds = random_.uniform();
    network_->engine(host).use_samplers([](Samplers& samplers) {
      samplers.open(kData);
      samplers.next(kData, 1);
    });
  }
  users_[host].call = call;
  ++calls_;
  network_->begin(host, std::move(call));
}

void World::begin_reduce(std::size_t host) {
  users_[host].gradient.set(random_values(kCount, random_.next(), 0.01F));
  begin(host, ReduceRequest{users_[host].gradient.views(kTensors)});
}

// Each caller gives a 1 in its own place, so the result shows whose values are in the mean.
void World::begin_mean(std::size_t host) {
  std::vector<double> values(kMostHosts + 1);
  values.at(host) = 1;
  values.back() = static_cast<double>(host * host);
  begin(host, CollectiveRequest{Purpose::kMean, std::move(values)});
}

void World::restore(std::size_t host) {
  users_[host].call = RestoreRequest{};
  network_->restore(host, users_[host].checkpoint);
}

void World::begin_any(std::size_t host) {
  const std::size_t lot = random_.below(100);
  const std::vector<Rank> neighbours = node(host).protocol().neighbours();
  if (lot < 12) {
    const auto purpose = static_cast<Purpose>(static_cast<std::size_t>(Purpose::kMean) + lot % 4);
    if (purpose == Purpose::kMean) return begin_mean(host);
    const auto id = static_cast<double>(node(host).member_list().self().id);
    return begin(host, CollectiveRequest{purpose, moves_tensors(purpose) ? std::vector<double>()
                                                                         : std::vector{-id}});
  }
  if (lot < 14) return begin(host, PollRequest{});
  if (lot < 15) return begin(host, ResyncRequest{});
  if (lot < 19 && !neighbours.empty()) {
    return begin(host, ReplicaRequest{neighbours[random_.below(neighbours.size())]});
  }
  if (lot == 20 && ++users_[host].nans < Executor::kMaxRollbacks / 3) {
    Values values = weights(host).get();
    values[random_.below(kCount)] = NAN;
    weights(host).set(values);
    return begin(host, CollectiveRequest{Purpose::kAverage});
  }
  if (lot == 21) save(host);
  if (lot == 22 && !users_[host].checkpoint.empty() && !node(host).ignores_checkpoints())
    return restore(host);
  reduces() && lot >= 30 ? begin_reduce(host) : begin(host, StepRequest{});
}

void World::advance() {
  network_->tick(kMoment);
  for (std::size_t events = 0; network_->advance(); ++events) {
    if (events > 20'000'000) throw Broken("messages go round without end");
  }
  for (std::size_t host = 0; host < hosts(); ++host) {
    if (!network_->is_running(host)) continue;
    node(host).membership().has_left() ? check_why_it_left(host) : watch(host);
  }
  const std::size_t queue = network_->links().longest_queue([](const Message& message) {
    const auto* publication = std::get_if<Publication>(&message);
    return publication != nullptr && publication->portion != Portion::kHead;
  });
  const std::size_t interval = network_->context().options.fixed_interval;
  const std::size_t slices = interval > 0 ? interval : kIntervals.back();
  if (queue > (is_own_pace() ? slices : 2 * static_cast<std::size_t>(options_.staleness) + 8)) {
    throw Broken(cat(queue, " publications are on their way on one link"));
  }
}

// A peer with weights may leave only because its user asked, its process failed, or the run
// stopped.
void World::check_why_it_left(std::size_t host) {
  const Node& it = node(host);
  try {
    if (it.failure()) std::rethrow_exception(it.failure());
    if (is_finishing(host)) return;
  } catch (const InjectedFailure&) {
    return;
  } catch (const Stopped&) {
    if (it.last_round()) return;
  } catch (const PeerFailure&) {
    if (!has_weights(host)) return;
  }
  throw Broken(
      cat(it.member_list().self().name, " left without cause: ", it.member_list().self().reason));
}

void World::watch(std::size_t host) {
  const Node& it = node(host);
  const std::string& name = it.member_list().self().name;
  if (!tampered_ && it.membership().violations() > 0) {
    throw Broken(cat(name, " has found a violation, or a replica unlike its owner"));
  }
  if (!has_weights(host)) return;
  const Bytes published = network_->engine(host).executor().read_published();
  if (!std::ranges::all_of(published.as<float>(),
                           [](float x) { return std::abs(x) < kForeign / 1000; })) {
    throw Broken(cat(name, " has published NaN, or the weights that a late peer started with"));
  }
  if (it.busy() || !users_[host].call) return;
  const Request call = *std::exchange(users_[host].call, std::nullopt);
  check_outcome(host, call, network_->engine(host).take_outcome());
}

void World::check_outcome(std::size_t host, const Request& call, const Outcome& outcome) {
  if (std::holds_alternative<ReduceRequest>(call)) {
    Values values = weights(host).get();
    std::ranges::transform(values, users_[host].gradient.get(), values.begin(), std::minus());
    weights(host).set(values);
    users_[host].call = StepRequest{};
    return network_->begin(host, StepRequest{});
  }
  const auto* collective = std::get_if<CollectiveRequest>(&call);
  if (collective == nullptr) return;
  const Member& self = node(host).member_list().self();
  const auto require = [&](bool right) {
    if (!right) throw Broken(cat(self.name, " got a wrong result: ", join(outcome.values)));
  };
  if (collective->purpose == Purpose::kMean) require(is_right_mean(outcome.values, host));
  if (collective->purpose == Purpose::kPreview) require(outcome.payload.size() == 1);
  if (collective->purpose != Purpose::kGather) return;
  std::multiset<double> ids;
  for (std::size_t row = 0; row < outcome.values.size(); row += 3) {
    ids.insert(outcome.values[row]);
    require(outcome.values[row + 2] == -outcome.values[row]);
  }
  require(ids.count(static_cast<double>(self.id)) == 1 &&
          std::ranges::adjacent_find(ids) == ids.end());
}

}  // namespace rumor::test
