#pragma once

#include <map>
#include <optional>
#include <string>

#include "algorithms/membership/member_list.h"
#include "algorithms/node/actions.h"
#include "algorithms/validated_options.h"

namespace rumor {

/// The option `start_peers`, which takes the place of the startup barrier. The peers look for each
/// other as they do after a fault. If enough are present and none has weights, they found the run.
///
/// Without the option, peers do the same if a link has closed during their start. Their quorum is
/// then the whole topology.
class Quorum {
 public:
  /// `member_list` must outlive this.
  Quorum(const MemberList& member_list, const ValidatedOptions& options);

  /// Whether this peer may start without some of the topology's.
  bool is_used() const { return needed_ < member_list_.topology().names.size(); }
  /// For how long the present peers have been free to found the run, if they are.
  std::optional<double> seconds_met() const { return seconds_met_; }

  /// Call this after each input, for as long as this peer has heard of no peer with weights.
  /// Returns the reason to give up, if any.
  std::optional<std::string> watch(double now, Actions& actions);
  /// This peer and a proven member of the run cannot work together.
  void on_refusal(Rank id, const std::string& reason, double now) {
    refusals_.try_emplace(id, now, reason);
  }
  void on_open(Rank id) { refusals_.erase(id); }
  /// Call this in place of `watch` if a peer has weights, or the start is failing.
  void close() { reached_at_ = met_at_ = seconds_met_ = std::nullopt; }
  /// Lists the topology's peers that are not present, for a message.
  std::string describe_missing() const;

 private:
  std::size_t count_present() const;

  const MemberList& member_list_;
  const std::size_t needed_;
  const double start_timeout_;
  const double grace_;
  std::optional<double> reached_at_;
  std::optional<double> met_at_;
  std::optional<double> seconds_met_;
  std::map<Rank, std::pair<double, std::string>> refusals_;  // When and why, for each peer.
  double next_report_;
};

}  // namespace rumor
