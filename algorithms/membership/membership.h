#pragma once

#include <optional>
#include <set>
#include <string>

#include "algorithms/membership/startup_barrier.h"

namespace rumor {

/// A peer's links and its member list, from its start until it has left.
///
/// Until the first fault, or the first peer that leaves, the topology says all and nothing is sent.
class Membership {
 public:
  /// What the rest of the peer is doing.
  struct NodeState {
    std::uint64_t run = 0;  ///< 0 until it has weights.
    bool needs_others = false;
    bool halting = false;
  };

  /// `topology` must outlive this.
  Membership(const Topology& topology, Member self, const ValidatedOptions& options);

  const MemberList& member_list() const { return member_list_; }
  const std::set<Rank>& links() const { return links_; }
  bool is_disturbed() const { return disturbed_; }
  bool has_passed_barrier() const { return barrier_.is_complete(); }
  bool has_left() const { return member_list_.self().has_left(); }
  /// Whether fewer than `min_peers` are known to be there.
  bool is_short() const { return short_; }
  /// How often a neighbour has broken the protocol.
  std::size_t violations() const { return violations_; }
  /// Whether this peer failed to start, and some neighbour has yet to hear why.
  bool must_report_failure() const;

  Hello hello() const;
  /// Why there should be no link to that peer now, if so. `dialed` if this end did.
  std::optional<std::string> objection(Rank id, const Hello& hello, bool dialed) const;

  void tick(double seconds) { repair_.tick(seconds); }
  /// The user has called for the others, so a peer that has finished was not the run's end.
  void wake() { awake_ = true; }
  void on_open(Rank id, const Hello& hello);
  void on_unopened(Rank id, const LinkEnd& end, Actions& actions);
  /// With no `end`, one side has let the link go.
  void on_close(Rank id, const std::optional<LinkEnd>& end, Actions& actions);
  /// Throws Violation.
  void receive(Rank from, const Members& members);
  /// Returns whether that peer is now shunned.
  bool record_violation(const Violation& violation, Actions& actions);

  /// Call after each input. Returns why this peer cannot go on, if so.
  std::optional<std::string> update(const NodeState& node_state, Actions& actions, Outbox& outbox);
  /// A link that the graph no longer needs.
  std::optional<Rank> surplus() const;
  /// Tells the neighbours, and closes the links. With no reason, this peer has finished.
  void leave(const std::optional<std::string>& reason, Actions& actions);

 private:
  bool is_fresh() const { return !disturbed_ && node_state_.run == 0; }
  bool is_awake() const;
  void survey();
  void say_farewell(Actions& actions);
  std::optional<std::string> find_fatal_error();
  std::string explain_failed_start() const;
  std::string explain_shortage() const;
  void report_changes(Actions& actions);

  MemberList member_list_;
  OverlayRepair repair_;
  StartupBarrier barrier_;
  const double timeout_;
  const std::size_t min_peers_;
  NodeState node_state_;
  std::set<Rank> links_;
  std::set<Rank> unheard_;  // The links on which no member list has come yet.
  std::optional<Rank> opened_;
  bool disturbed_;
  bool changed_ = true;  // Since the last survey.
  double surveyed_at_ = 0;
  bool awake_ = true;
  bool short_ = false;
  bool stranded_ = false;  // No present peer has weights.
  bool saw_run_ = false;
  std::size_t violations_ = 0;
  std::optional<double> doomed_since_;
  std::string last_loss_ = "no peer answered";
  std::string last_refusal_;
  std::vector<Rank> reported_;  // As present.
  bool report_due_ = false;
};

}  // namespace rumor
