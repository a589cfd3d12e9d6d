#include "tests/support/rig.h"

#include <algorithm>

namespace rumor::test {
namespace {

ValidatedOptions on_one_thread(Options options) {
  options.threads = 1;
  return ValidatedOptions(options);
}

}  // namespace

Rig::Rig(std::size_t size, Options options, const std::string& graph, SimNetwork::Pieces pieces)
    : fleet(size, kValues),
      network(fleet.views(), make_topology(graph, size, ""), on_one_thread(std::move(options)), 0,
              pieces) {
  network.settle();
}

std::string Rig::failure(Rank rank) {
  const auto error = node(rank).failure();
  return error ? message_of<Error>([&] { std::rethrow_exception(error); }) : "";
}

bool Rig::is_ready(Rank rank) {
  return network.is_running(rank) && !node(rank).busy() && !node(rank).membership().has_left() &&
         !network.links().host(rank).frozen;
}

void Rig::wait(double seconds) {
  for (const double end = network.now() + seconds; network.now() < end; network.settle())
    network.tick(0.05);
}

void Rig::call_all(const Request& call, int times) {
  for (int time = 0; time < times; ++time) {
    for (Rank rank = 0; rank < fleet.peers.size(); ++rank) {
      if (is_ready(rank)) network.begin(rank, call);
    }
    wait(0.05);
  }
}

void Rig::train(int steps) {
  for (int step = 0; step < steps; ++step) {
    for (Rank rank = 0; rank < fleet.peers.size(); ++rank) {
      if (!is_ready(rank)) continue;
      fleet.peers[rank].nudge(node(rank).protocol().clock().round * 64 + rank,
                              step_sizes.contains(rank) ? step_sizes[rank] : 0.01F);
    }
    call_all(StepRequest{});
  }
}

std::vector<std::size_t> Rig::sample(Rank rank, std::size_t size, std::size_t count) {
  std::vector<std::size_t> samples;
  network.engine(rank).use_samplers([&](Samplers& samplers) {
    samplers.open({size});
    samples = samplers.next({size}, count);
  });
  return samples;
}

void Rig::restart(Rank rank) {
  fleet.peers[rank].set(Values(kValues, 1000));
  network.start(rank, fleet.peers[rank].views(), {});
}

void Rig::set_cut(const std::vector<Rank>& side, bool cut) {
  for (const Rank inside : side) {
    for (Rank other = 0; other < fleet.peers.size(); ++other) {
      if (std::ranges::count(side, other) == 0) network.links().set_cut(inside, other, cut);
    }
  }
}

}  // namespace rumor::test
