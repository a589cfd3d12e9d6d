#pragma once

#include <set>
#include <vector>

#include "algorithms/membership/member_list.h"

namespace rumor {

/// The edges that the present peers should have, as a pure function of the member list: the planned
/// ones among them, and a path through those around each connected group of absent peers.
class LiveGraph {
 public:
  /// `member_list` must outlive this, and not change.
  explicit LiveGraph(const MemberList& member_list);

  /// Sorted.
  std::vector<Rank> wanted(Rank id) const;
  /// Whether edges that are both live and wanted lead from one peer to the other.
  bool joins(Rank from, Rank to) const;

 private:
  void bridge(const std::set<Rank>& rim);
  void add(Rank a, Rank b);

  const MemberList& member_list_;
  std::multimap<Rank, Rank> bridges_;
};

/// The absent peers that lie behind these, nearest first: a search goes on through absent peers,
/// along their planned edges and their last known links.
std::vector<Rank> absent_behind(const MemberList& member_list, const std::vector<Rank>& nearest);

}  // namespace rumor
