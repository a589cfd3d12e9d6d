#pragma once

#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {

/// Simulated peers that step when told to, with time passing meanwhile.
class Rig {
 public:
  static constexpr std::size_t kValues = 40;

  explicit Rig(std::size_t size, Options options = {}, const std::string& graph = "ring",
               SimNetwork::Pieces pieces = SimNetwork::Pieces::kReal);

  const Node& node(Rank rank) { return network.engine(rank).node(); }
  Stats stats(Rank rank) { return network.engine(rank).stats(); }
  /// The message of the error that has ended that peer, or "".
  std::string failure(Rank rank);
  /// Whether that peer can take a request now.
  bool is_ready(Rank rank);

  void wait(double seconds);
  /// Gives the request to each peer that is ready, and waits for 0.05 s.
  void call_all(const Request& call, int times = 1);
  /// Each step changes a peer's weights by up to 0.01, or by up to its entry in `step_sizes`.
  void train(int steps);
  /// The next samples of that peer, from a data set of `size`.
  std::vector<std::size_t> sample(Rank rank, std::size_t size, std::size_t count = 1);
  /// Starts that peer again, with all weights at 1000.
  void restart(Rank rank);
  /// Cuts these peers off from the others, or heals that cut.
  void set_cut(const std::vector<Rank>& side, bool cut);

  Fleet fleet;
  SimNetwork network;
  std::map<Rank, float> step_sizes;
};

}  // namespace rumor::test
