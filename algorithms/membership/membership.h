#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/membership/quorum.h"
#include "algorithms/membership/startup_barrier.h"

namespace rumor {

/// Tracks a peer's links and its member list, from its start until it has left.
///
/// Until the first fault, or until a peer leaves, the topology describes the run fully and no
/// records are sent.
class Membership {
 public:
  /// What the rest of the peer is doing.
  struct NodeState {
    std::uint64_t run = 0;  ///< The run's id, or 0 until this peer has weights.
    bool needs_others = false;
    bool halting = false;
    bool in_collective = false;  ///< The user waits in `mean()`, `average()` or the like.
    bool is_averaging = false;   ///< All peers have entered, and their tensors are travelling.
  };

  /// `topology` must outlive this.
  Membership(const Topology& topology, Member self, const ValidatedOptions& options);

  const MemberList& member_list() const { return member_list_; }
  /// A change takes effect at the next `update`.
  Member& own_record() { return member_list_.self(); }
  const std::set<Rank>& links() const { return links_; }
  /// Whether that neighbour's member list has arrived since the link opened.
  bool has_heard(Rank id) const { return !unheard_.contains(id); }
  bool is_aside() const { return is_aside_; }
  /// False while the run may be ending, so that absent peers are no fault.
  bool is_awake() const;
  bool is_disturbed() const { return disturbed_; }
  bool has_passed_barrier() const { return barrier_.is_complete(); }
  const Quorum& quorum() const { return quorum_; }
  /// Whether a link that opens now joins peers that have the same weights, or will get them.
  bool is_unbroken() const { return !disturbed_ || (quorum_.is_used() && is_gathering_quorum()); }
  /// Whether this peer waits for enough others to found the run, in place of the startup barrier.
  bool is_gathering_quorum() const {
    return !saw_run_ && node_state_.run == 0 && (quorum_.is_used() || can_all_still_start());
  }
  /// The seconds since this peer started.
  double now() const { return repair_.now(); }
  bool has_left() const { return member_list_.self().has_left(); }
  /// Whether fewer than `min_peers` peers are known to be in the run.
  bool is_short() const { return short_; }
  /// How many times neighbours have broken the protocol.
  std::size_t violations() const { return violations_; }
  /// Whether this peer failed to start, and some neighbour has yet to hear why.
  bool must_report_failure() const;

  Hello hello() const;
  /// Returns the reason to decline a link to that peer now, if there is one. `dialed` says that
  /// this end dialed.
  std::optional<std::string> objection(Rank id, const Hello& hello, bool dialed) const;

  void tick(double seconds) { repair_.tick(seconds); }
  /// The user has made a request that needs the others, so the run goes on even if some peers have
  /// finished.
  void wake(Actions& actions);
  /// Makes all peers send their records, as a fault does.
  void disturb() { disturbed_ = changed_ = true; }
  /// This peer's program has made no call for that many seconds. Until `come_back`, the peer opens
  /// no links. The caller must close those that it has.
  void step_aside(double seconds, Actions& actions, Outbox& outbox);
  void come_back();
  /// This peer has no memory for more links than it has now, so it declines them for a while.
  void limit_links();
  void on_open(Rank id, const Hello& hello);
  void on_unopened(Rank id, const LinkEnd& end, Actions& actions);
  /// Without `end`, one side has closed the link on purpose.
  void on_close(Rank id, const std::optional<LinkEnd>& end, Actions& actions);
  /// Throws Violation.
  void receive(Rank from, const Members& members);
  /// Logs a violation. Returns whether that peer is now banned.
  bool record_violation(const Violation& violation, Actions& actions);

  /// Call this after each input. Returns the reason why this peer cannot go on, if there is one.
  std::optional<std::string> update(const NodeState& node_state, Actions& actions, Outbox& outbox);
  /// Returns a link that the graph no longer needs, if there is one.
  std::optional<Rank> surplus() const;
  /// Tells the neighbours that this peer leaves, and closes the links. Without a reason, it has
  /// finished normally.
  void leave(const std::optional<std::string>& reason, Actions& actions);

 private:
  bool is_fresh() const { return !disturbed_ && node_state_.run == 0; }
  bool can_all_still_start() const;
  std::optional<std::string> objection_to_joiner(Rank id) const;
  void on_list_changed();
  void announce_leave(Actions& actions);
  std::optional<std::string> find_fatal_error(Actions& actions);
  std::string explain_failed_start() const;
  std::string explain_shortage() const;
  void report_changes(Actions& actions);

  MemberList member_list_;
  OverlayRepair repair_;
  StartupBarrier barrier_;
  Quorum quorum_;
  const double timeout_;
  const std::size_t min_peers_;
  NodeState node_state_;
  std::set<Rank> links_;
  std::set<Rank> unheard_;  // The links on which no member list has arrived yet.
  std::optional<Rank> opened_;
  bool disturbed_;
  bool changed_ = true;  // The member list has changed since the last `on_list_changed`.
  double changed_at_ = 0;
  bool awake_ = true;
  bool is_aside_ = false;
  std::size_t link_limit_ = 0;
  double link_limit_ends_ = 0;
  // When each peer finished, until this one has clearly gone on without it.
  std::map<Rank, double> finish_times_;
  std::set<Rank> admitted_;  // The peers without weights that have linked during this collective.
  bool short_ = false;
  bool stranded_ = false;  // No present peer has weights.
  bool saw_run_ = false;
  std::size_t violations_ = 0;
  std::optional<double> failing_since_;
  // The links that were lost before this peer had weights, in order, each with its message.
  std::vector<std::pair<Rank, std::string>> early_losses_;
  std::string last_refusal_;
  std::vector<Rank> reported_;  // The peers that were present at the last report.
  bool report_due_ = false;
};

}  // namespace rumor
