#pragma once

#include <rumor/options.h>

#include <optional>
#include <string>
#include <vector>

#include "tests/support/fleet.h"
#include "topology/graph.h"

namespace rumor::test {

struct Played {
  std::vector<Values> weights;
  std::vector<std::vector<double>> means;     ///< What each peer's calls of mean() gave.
  std::vector<std::vector<Values>> averages;  ///< Its weights after each average().
  std::vector<std::uint64_t> rounds;
  bool killed = false;

  bool operator==(const Played&) const = default;
};

struct Death {
  Rank victim = 0;
  std::size_t after_events = 0;  ///< Counted from when all peers have started.
};

/// Gives each peer a string of calls: s is an optimizer step and a round, M is mean() of its
/// rank + 1, P is averaged(), A is average(), R is resync() and C is close().
/// Throws std::runtime_error at a deadlock.
Played play(const std::vector<std::string>& scripts, const std::string& graph, Options options,
            std::uint64_t seed, std::optional<Death> death = std::nullopt);

}  // namespace rumor::test
