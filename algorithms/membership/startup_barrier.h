#pragma once

#include <map>
#include <optional>
#include <string>

#include "algorithms/membership/overlay_repair.h"
#include "algorithms/node/actions.h"
#include "algorithms/validated_options.h"

namespace rumor {

/// A fresh peer's wait for its neighbours in the topology.
class Muster {
 public:
  /// `roster` and `healer` must outlive this.
  Muster(const Roster& roster, Healer& healer, const Rules& rules);

  bool expects(Rank id) const { return missing_.contains(id); }
  /// Whether each neighbour has linked, or has learned that it cannot.
  bool is_complete() const { return missing_.empty(); }

  void on_open(Rank id) { missing_.erase(id); }
  void on_unopened(Rank id, const LinkEnd& end);

  /// Dials those that are missing.
  void reach(Orders& orders);
  /// Reports a long wait, and looks for a run that is under way. Returns why to give up, if so.
  std::optional<std::string> watch(Orders& orders);

 private:
  struct Missing {
    std::string cause = "it has not dialed";
    std::optional<double> refused_at{};
    std::string refusal{};
  };

  const Roster& roster_;
  Healer& healer_;
  const double start_timeout_;
  const double first_probe_;
  std::map<Rank, Missing> missing_;
  std::optional<std::string> refusal_;
  double next_report_;
};

}  // namespace rumor
