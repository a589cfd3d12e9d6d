#include "tests/chaos/chaos.h"

#include <rumor/error.h>

#include <algorithm>
#include <cmath>

#include "algorithms/membership/live_graph.h"
#include "core/buffer/checksum.h"
#include "core/util/text.h"
#include "tests/chaos/faults.h"

namespace rumor::test {
namespace {

// In failure timeouts. It allows for a peer that is shut out for its violations.
constexpr double kPatience = 60;

class Trial {
 public:
  Trial(std::uint64_t seed, bool trace) : world(seed), faults(world, trace) {}

  void run() {
    miss_the_start();
    await_start();
    const double storm = World::kTimeout * static_cast<double>(1 + world.random().below(6));
    for (const double end = network().now() + storm; network().now() < end;) {
      faults.advance();
      train();
      world.advance();
    }
    faults.cease();
    std::size_t calm = 0;
    await("the graph to heal", [&] { return (calm = is_healed() ? calm + 1 : 0) > 25; }, true);
    if (world.is_pairwise() && !world.is_own_pace() && world.options().interval.text() != "auto")
      await("every link to pull again", [&] { return do_all_links_pull(); }, true);
    meet_in_average();
    if (world.is_own_pace()) step_until_all_links_have_pulled();
    world.reduces() ? check_lockstep() : check_replicas();
    check_average();
    check_shares();
    if (world.random().below(2) == 0) return finish();
    const std::vector<std::size_t> stopped = world.living();
    stop();
    resume(stopped);
  }

  World world;
  Faults faults;
  std::uint64_t digest = 0;

 private:
  SimNetwork& network() { return world.network(); }

  bool any(const std::function<bool(std::size_t)>& test) {
    return std::ranges::any_of(world.living(), test);
  }
  bool all_idle() {
    return !any([&](std::size_t host) { return !world.is_idle(host); });
  }

  [[noreturn]] void fail(std::string what) {
    for (const std::size_t host : world.living()) what += "\n  " + world.describe(host);
    throw Broken(what);
  }

  void await(const std::string& what, const std::function<bool()>& done, bool training) {
    for (const double end = network().now() + kPatience * World::kTimeout; !done();
         world.advance()) {
      if (network().now() > end) fail(cat("waited in vain for ", what));
      if (!training) continue;
      faults.advance();
      train();
    }
  }

  void train() {
    for (const std::size_t host : world.living()) {
      if (world.is_idle(host) && world.random().below(4) > 0) world.begin_any(host);
    }
  }

  void await_start() {
    std::size_t resets = world.random().below(3) == 0 ? 1 + world.random().below(3) : 0;
    const auto has_started = [&] {
      // Without delays, the whole start would be over within one moment.
      for (; resets > 0 && world.random().below(2) == 0; --resets) {
        for (std::size_t events = world.random().below(8 * world.hosts()); events > 0; --events)
          network().advance();
        faults.reset_early_link();
      }
      return any([&](std::size_t host) { return world.has_weights(host); });
    };
    await("the start", has_started, false);
  }

  // Peers that a quorum can do without come later. Those that others must dial stay.
  void miss_the_start() {
    const auto quorum = static_cast<std::size_t>(world.options().start_peers);
    const Topology& topology = network().topology();
    for (std::size_t tries = quorum == 0 ? 0 : world.hosts() - quorum; tries > 0; --tries) {
      const std::size_t host = world.random().below(world.hosts());
      const auto listens = [&](std::size_t other) {
        return other != host && !topology.is_dial_only(other);
      };
      if (network().is_running(host) && any(listens)) faults.delay_start(host);
    }
  }

  // Every living peer sees all the others, and has the links of the live graph.
  bool is_healed() {
    const std::vector<std::size_t> living = world.living();
    const MemberList& first = world.node(living[0]).member_list();
    const auto agrees = [&](std::size_t host) {
      const MemberList& member_list = world.node(host).member_list();
      return world.has_weights(host) && !world.is_finishing(host) &&
             member_list.view() == first.view() && member_list.is_settled();
    };
    if (faults.is_pending() || !std::ranges::all_of(living, agrees) ||
        first.present().size() != living.size())
      return false;
    const LiveGraph graph(first);
    return !any([&](std::size_t host) {
      const Node& node = world.node(host);
      return !std::ranges::equal(graph.wanted(node.member_list().self().id),
                                 node.membership().links());
    });
  }

  // Some are in a call already, which may be an average. So the others call one until all rest.
  void meet_in_average() {
    bool called = false;
    std::size_t moments = 0;
    const auto met = [&] {
      if (called && all_idle()) return true;
      moments = network().is_quiet() ? moments + 1 : 0;
      if (moments < 3) return false;
      moments = 0;
      called = true;
      for (const std::size_t host : world.living()) {
        if (world.is_idle(host)) world.begin(host, CollectiveRequest{Purpose::kAverage});
      }
      return false;
    };
    await("an average", met, false);
    const Values mean = world.weights(world.living()[0]).get();
    if (any([&](std::size_t host) { return world.weights(host).get() != mean; })) {
      fail("the peers differ after an average");
    }
    digest = checksum(std::as_bytes(std::span(mean)));
  }

  void check_lockstep() {
    const std::vector<std::size_t> living = world.living();
    for (int step = 0; step < 2; ++step) {
      for (const std::size_t host : living) world.begin_reduce(host);
      await("a step of all", [&] { return all_idle(); }, false);
    }
    const Values first = world.weights(living[0]).get();
    if (any([&](std::size_t host) { return world.weights(host).get() != first; })) {
      fail("the peers differ after equal steps");
    }
  }

  // Each takes its own number of steps, and a mean brings all to one round.
  void check_replicas() {
    std::vector<std::size_t> calls(world.hosts());
    for (std::size_t& count : calls) count = 2 + world.random().below(4);
    const auto met = [&] {
      for (const std::size_t host : world.living()) {
        if (!world.is_idle(host) || calls[host] == 0) continue;
        --calls[host] > 0 ? world.begin(host, StepRequest{}) : world.begin_mean(host);
      }
      return all_idle() && network().is_quiet();
    };
    await("steps and a mean", met, false);
    if (world.is_pairwise()) return check_references();

    // With staleness, a replica may wait at an earlier round. Its checksums still watch over it.
    if (!network().context().rule.keeps_replicas() || world.options().staleness > 0) return;

    std::map<Rank, Bytes> published;
    for (const std::size_t host : world.living()) {
      published[world.node(host).member_list().self().id] =
          network().engine(host).executor().read_published();
    }
    network().set_delay(0);
    for (const std::size_t host : world.living()) {
      for (const Rank neighbour : world.node(host).membership().links()) {
        network().begin(host, ReplicaRequest{neighbour});
        network().settle();
        const Payload replica = network().engine(host).take_outcome().payload;
        if (replica.empty() || !std::ranges::equal(replica[0].as(), published.at(neighbour).as())) {
          fail(
              cat("the replica that ", host, " has of ", neighbour, " is not its owner's weights"));
        }
      }
    }
  }

  // Whether each link has made an exchange with a warm reference since this was first called.
  bool do_all_links_pull() {
    for (const std::size_t host : world.living()) {
      for (const Reference& it : world.node(host).protocol().references()) {
        if (it.cold_turns < 1e-6) warm_ids_[{host, it.neighbour}].insert(it.id);
      }
    }
    return !any([&](std::size_t host) {
      return std::ranges::any_of(world.node(host).membership().links(),
                                 [&](Rank id) { return warm_ids_[{host, id}].size() < 2; });
    });
  }

  // Only a pull measures a link's distance, and a link that closes forgets it.
  void step_until_all_links_have_pulled() {
    const auto has_idle_link = [&](std::size_t host) {
      const Node& node = world.node(host);
      return node.protocol().measures().distances.size() < node.membership().links().size();
    };
    const auto have_pulled = [&] {
      if (!any(has_idle_link)) return all_idle();
      for (const std::size_t host : world.living()) {
        if (world.is_idle(host)) world.begin(host, StepRequest{});
      }
      return false;
    };
    await("every link to pull", have_pulled, false);
  }

  void check_references() {
    std::map<std::tuple<Rank, Rank, std::uint64_t>, Values> seen;
    for (const std::size_t host : world.living()) {
      const Rank self = world.node(host).member_list().self().id;
      for (const Reference& it : world.node(host).protocol().references()) {
        Values values(network().layout().flat_size());
        network().engine(host).executor().backend().read_replica(it.replica, values, 0);
        const auto [low, high] = std::minmax(self, it.neighbour);
        if (seen.try_emplace({low, high, it.id}, values).first->second != values &&
            !world.is_tampered())
          fail(cat("the ends of the link from ", low, " to ", high, " have different references"));
      }
    }
  }

  // All peers are at the same round here, so no gossip moves the weights while they wait.
  void check_average() {
    Fleet before(0, 0);
    for (const std::size_t host : world.living()) {
      world.weights(host).nudge(world.random().next(), 1);
      before.peers.push_back(world.weights(host));
      world.begin(host, CollectiveRequest{Purpose::kAverage});
    }
    await("the last average", [&] { return all_idle(); }, false);
    const auto near = [](float got, double mean) { return std::abs(got - mean) < 1e-5; };
    if (any([&](std::size_t host) {
          return !std::ranges::equal(world.weights(host).get(), before.mean(), near);
        })) {
      fail("an average is not the mean of the peers' weights");
    }
  }

  void check_shares() {
    constexpr std::uint64_t kEpoch = 1000;
    await("the samplers' news", [&] { return network().is_quiet(); }, false);
    std::vector<int> takers(World::kData.size);
    for (const std::size_t host : world.living()) {
      network().engine(host).use_samplers([&](Samplers& samplers) {
        samplers.open(World::kData);
        samplers.epoch(World::kData);  // A joiner first goes to the run's position.
        samplers.seek(World::kData, kEpoch * World::kData.size);
        while (samplers.epoch(World::kData) == kEpoch) ++takers[samplers.next(World::kData, 1)[0]];
      });
    }
    if (takers != std::vector<int>(takers.size(), 1)) fail("an epoch has not had each sample once");
  }

  // Starts the whole topology again. The peers that stopped have checkpoints, and the others do
  // not.
  void resume(std::vector<std::size_t> stopped) {
    constexpr float kUntrained = 100;
    const std::size_t size = network().topology().names.size();
    std::erase_if(stopped, [&](std::size_t host) { return host >= size; });
    std::map<std::size_t, Values> saved;
    std::uint64_t progress = 0;
    for (const std::size_t host : stopped) {
      world.save(host);
      saved[host] = world.weights(host).get();
      // A checkpoint replaces weights that hold NaN by the published ones.
      if (std::ranges::any_of(saved[host], [](float x) { return std::isnan(x); })) {
        const Bytes published = network().engine(host).executor().read_published();
        saved[host].assign(published.as<float>().begin(), published.as<float>().end());
      }
      progress = std::max(progress, world.node(host).protocol().clock().progress);
    }
    for (std::size_t host = 0; host < world.hosts(); ++host) {
      if (network().is_running(host)) network().kill(host);
    }
    for (std::size_t host = 0; host < size; ++host) world.restart(host, kUntrained);
    // A quorum may start without some peers, which get their weights only during another's call.
    const auto has_started = [&] {
      if (all_idle()) return true;
      for (const std::size_t host : world.living()) {
        if (world.options().start_peers > 0 && world.is_idle(host))
          world.begin(host, PollRequest{});
      }
      return false;
    };
    await("the run to start again", has_started, false);
    for (const std::size_t host : stopped) {
      world.restore(host);
      if (world.weights(host).get() != saved[host])
        fail(cat(host, " did not get its saved weights back"));
    }
    const auto is_behind = [&](std::size_t host) {
      return world.node(host).protocol().clock().progress < progress + 8;
    };
    const auto trained = [&] {
      for (const std::size_t host : world.living()) {
        if (world.is_idle(host)) world.begin(host, StepRequest{});
      }
      return !any(is_behind);
    };
    await("the resumed run to pass its checkpoints", trained, false);
    if (world.living().size() != size) fail("a peer left the resumed run");
    if (any([&](std::size_t host) {
          return std::ranges::max(world.weights(host).get()) > kUntrained / 10;
        })) {
      fail("untrained weights have reached the resumed run");
    }
  }

  void finish() {
    const auto gone = [&] {
      for (const std::size_t host : world.living()) {
        if (world.is_idle(host) && world.random().below(3) == 0) world.begin(host, FinishRequest{});
      }
      return world.living().empty();
    };
    await("all to finish", gone, false);
  }

  void stop() {
    const std::vector<std::size_t> living = world.living();
    network().set_delay(0.01);
    network().feed(living[world.random().below(living.size())],
                   [](Engine& engine) { engine.halt(); });
    await("all to stop", [&] { return train(), world.living().empty(); }, false);
    for (const std::size_t host : living) {
      const Node& node = world.node(host);
      // Under allreduce, peers that wait in a mean fall behind, and may name a round that has
      // passed. At its own pace, a peer may hear of the stop too late.
      const std::uint64_t round = node.protocol().clock().round;
      if (message_of<Stopped>([&] { std::rethrow_exception(node.failure()); }).empty() ||
          (world.reduces() || world.is_own_pace() ? round < node.last_round()
                                                  : round != node.last_round())) {
        fail(cat(host, " stopped after round ", node.protocol().clock().round));
      }
    }
  }

  std::map<std::pair<std::size_t, Rank>, std::set<std::uint64_t>> warm_ids_;
};

}  // namespace

ChaosReport run_chaos(std::uint64_t seed, bool trace) {
  Trial trial(seed, trace);
  ChaosReport report{trial.world.setup(), ""};
  try {
    trial.run();
  } catch (const std::exception& error) {
    report.failure = cat("at ", trial.world.network().now(), ": ", error.what());
  }
  report.faults = trial.faults.count();
  report.calls = trial.world.calls();
  report.digest = trial.digest;
  return report;
}

}  // namespace rumor::test
