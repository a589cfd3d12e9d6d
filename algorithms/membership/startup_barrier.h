#pragma once

#include <map>
#include <optional>
#include <string>

#include "algorithms/membership/overlay_repair.h"
#include "algorithms/node/actions.h"
#include "algorithms/validated_options.h"

namespace rumor {

/// Waits until a newly started peer is linked to all its neighbours in the topology.
class StartupBarrier {
 public:
  /// `member_list` and `repair` must outlive this.
  StartupBarrier(const MemberList& member_list, OverlayRepair& repair,
                 const ValidatedOptions& options);

  bool expects(Rank id) const { return missing_.contains(id); }
  /// Whether each neighbour has linked, or has learned that it cannot.
  bool is_complete() const { return missing_.empty(); }

  void on_open(Rank id) { missing_.erase(id); }
  void on_unopened(Rank id, const LinkEnd& end);

  /// Dials the neighbours that are still missing.
  void reach(Actions& actions);
  /// Reports a long wait, and looks for a run that is under way. Returns the reason to give up, if
  /// there is one.
  std::optional<std::string> watch(Actions& actions);

 private:
  struct Missing {
    std::string cause = "it has not dialed";
    std::optional<double> refused_at{};
    std::string refusal{};
  };

  const MemberList& member_list_;
  OverlayRepair& repair_;
  const double start_timeout_;
  const double first_probe_;
  std::map<Rank, Missing> missing_;
  std::optional<std::string> refusal_;
  double next_report_;
};

}  // namespace rumor
