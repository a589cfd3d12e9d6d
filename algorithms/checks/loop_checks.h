#pragma once

#include <map>
#include <optional>
#include <set>

#include "algorithms/membership/membership.h"
#include "algorithms/node/binding_state.h"

namespace rumor {

/// Warns of two mistakes in a program that only a comparison with the neighbours can show: peers
/// that train on the same samples, and weights that only some peers have loaded.
class LoopChecks {
 public:
  /// The references must outlive this.
  LoopChecks(const Membership& membership, const ValidatedOptions& options, Outbox& outbox,
             Actions& actions);

  /// Call at the beginning of each step.
  void on_step(const BindingState& binding, std::uint64_t progress);
  /// The program has loaded new weights.
  void on_load(std::uint64_t progress);
  /// An average has ended, so every peer has loaded what it was going to.
  void on_average();

  void receive(Rank from, const FirstGradient& gradient);
  void receive(Rank from, const Loaded& loaded) { neighbours_loads_[from] = loaded.progress; }
  void on_close(Rank neighbour);

 private:
  struct Load {
    std::uint64_t progress = 0;
    std::set<Rank> neighbours;  // Those that have been linked to this peer ever since.
  };

  void compare_gradients();
  void judge_load();

  const Membership& membership_;
  Outbox& outbox_;
  Actions& actions_;
  const std::uint64_t patience_;  // Loads that are this many steps apart count as one.
  std::optional<FirstGradient> gradient_;
  std::map<Rank, FirstGradient> neighbours_gradients_;
  bool has_warned_of_gradients_ = false;
  std::optional<Load> load_;  // The last one, until it has been judged.
  std::map<Rank, std::uint64_t> neighbours_loads_;
  std::uint64_t lone_loads_ = 0;
};

}  // namespace rumor
