#include "tests/support/script.h"

#include <algorithm>

#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

Request call_of(char letter, Rank rank) {
  if (letter == 's') return StepRequest{};
  if (letter == 'M') return CollectiveRequest{Purpose::kMean, {static_cast<double>(rank + 1)}};
  if (letter == 'P') return CollectiveRequest{Purpose::kPreview};
  if (letter == 'A') return CollectiveRequest{Purpose::kAverage};
  return letter == 'R' ? Request(ResyncRequest{}) : FinishRequest{};
}

}  // namespace

Played play(const std::vector<std::string>& scripts, const std::string& graph, Options options,
            std::uint64_t seed, std::optional<Death> death) {
  const std::size_t size = scripts.size();
  Fleet fleet(size, 40);
  options.threads = 1;
  SimNetwork network(fleet.views(), make_topology(graph, size, ""), ValidatedOptions(options),
                     seed);
  if (death) network.settle();
  Random random(seed, 1);
  Played played{{},
                std::vector<std::vector<double>>(size),
                std::vector<std::vector<Values>>(size),
                std::vector<std::uint64_t>(size)};
  std::vector<std::size_t> begun(size);
  std::vector<bool> finished(size);

  const auto go_on = [&](Rank rank) {
    if (finished[rank] || network.engine(rank).node().busy()) return false;
    Engine& engine = network.engine(rank);
    const std::size_t index = begun[rank]++;
    const char last = index > 0 ? scripts[rank][index - 1] : '\0';
    if (last == 'M') played.means[rank].push_back(engine.take_outcome().values.at(0));
    if (last == 'A') played.averages[rank].push_back(fleet.peers[rank].get());
    played.rounds[rank] = engine.stats().rounds;
    const char next = scripts[rank][index];
    finished[rank] = next == '\0';
    if (next == 's') fleet.peers[rank].nudge(engine.stats().steps * size + rank);
    if (next != '\0') network.begin(rank, call_of(next, rank));
    return true;
  };
  for (std::size_t events = 0; std::ranges::count(finished, false) > 0; ++events) {
    if (death && events == death->after_events) {
      network.kill(death->victim);
      played.killed = finished[death->victim] = true;
    }
    bool moved = (random.below(3) == 0 && go_on(random.below(size))) || network.advance();
    for (Rank rank = 0; rank < size && !moved; ++rank) moved = go_on(rank);
    if (!moved) network.tick(0.05);
    if (network.now() > 3 * options.failure_timeout) throw std::runtime_error("deadlock");
  }
  played.weights = fleet.get();
  return played;
}

}  // namespace rumor::test
