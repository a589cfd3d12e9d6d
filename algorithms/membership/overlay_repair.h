#pragma once

#include <map>
#include <set>
#include <vector>

#include "algorithms/membership/member_list.h"

namespace rumor {

/// Decides whom to dial, and which links to drop.
///
/// A peer that has lost touch with others first searches: it dials each of them once, nearest
/// first. When nobody searches any more, peers open the edges of the LiveGraph and drop those that
/// are not needed. Absent peers are still dialed now and then, so that a partition can merge.
class OverlayRepair {
 public:
  /// `timeout` is the failure timeout, and scales all waits.
  OverlayRepair(const MemberList& member_list, double timeout)
      : member_list_(member_list), timeout_(timeout) {}

  double now() const { return now_; }
  void tick(double seconds) { now_ += seconds; }

  void on_open(Rank id);
  /// `silent` says that the peer was silent for the timeout, which counts as a failed search for
  /// it.
  void on_close(Rank id, bool silent);
  /// `answered` says that the peer was there, but declined the link.
  void on_failed_dial(Rank id, bool answered);

  /// Counts a violation. Returns whether the peer is now banned for having too many.
  bool record_violation(Rank id);
  bool is_banned(Rank id) const;

  /// Whether, of two peers that should link, this is the one that dials.
  bool is_dialer_for(Rank id) const;
  /// Dials these peers again and again, with growing pauses. The startup barrier uses it.
  void reach(const std::vector<Rank>& ids, std::vector<Rank>& dials);
  bool is_probe_due() const { return now_ >= next_probe_; }
  /// If a probe is due, dials the planned neighbours among these peers, and one other in turn.
  void probe(const std::vector<Rank>& ids, std::vector<Rank>& dials);

  /// Call this when the member list has changed.
  void on_list_changed();
  /// Searches for absent peers, and returns whether the search goes on. It dials only if `awake`.
  bool search(bool awake, std::vector<Rank>& dials);
  void repair_links(std::vector<Rank>& dials);
  /// The links that this peer should drop, as of the last `repair_links`.
  const std::vector<Rank>& surplus() const { return surplus_; }

 private:
  struct Target {
    bool linked = false;
    bool dialing = false;
    double last_dial = -1;
    double next_dial = 0;
    // The state of the search for this peer.
    std::uint64_t version = 0;
    std::optional<double> sought_since{};
    bool missed = false;
    int declines = 0;
    // This peer's recent violations.
    int violations = 0;
    double last_violation = 0;

    void forget_search();
  };

  bool can_dial(Rank id) const;
  Target& target(Rank id);
  void plan_links();
  void dial(Rank id, double pause, std::vector<Rank>& dials);

  const MemberList& member_list_;
  double timeout_;
  double now_ = 0;
  std::map<Rank, Target> targets_;
  std::set<Rank> lost_;  // The other ends of links that have closed.
  std::vector<Rank> absent_;
  // The links to have. They are computed once the list has settled.
  std::optional<std::vector<Rank>> wanted_;
  std::vector<Rank> surplus_;
  std::size_t misses_ = 0;  // How many peers the current search has failed to find.
  double next_probe_ = 0;
  std::size_t probes_ = 0;
};

}  // namespace rumor
