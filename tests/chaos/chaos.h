#pragma once

#include <cstdint>
#include <string>

namespace rumor::test {

struct ChaosReport {
  std::string setup;    ///< The peers, the graph and the options that the seed chose.
  std::string failure;  ///< Empty if every promise held.
  std::uint64_t faults = 0;
  std::uint64_t calls = 0;
  std::uint64_t digest = 0;  ///< Of the final weights. A replay gives the same.
};

/// Runs 2 to 64 peers' real state machines through seeded kills, restarts, newcomers, freezes,
/// cuts, delays and corrupt frames, and then lets the network recover. `trace` prints each fault.
ChaosReport run_chaos(std::uint64_t seed, bool trace = false);

/// Trains 3 to 9 peers of unequal speed through sleeps, hangs, cuts, restarts and rewinds, and
/// checks that no training is lost or made up. training.cpp states the bound.
ChaosReport run_training_oracle(std::uint64_t seed, bool trace = false);

}  // namespace rumor::test
