#pragma once

#include <set>
#include <vector>

#include "algorithms/membership/member_list.h"

namespace rumor {

/// The edges that the present peers should have, as a pure function of the member list. They are
/// the planned edges between present peers, plus a path through the peers that border each
/// connected group of absent peers.
class LiveGraph {
 public:
  /// `member_list` must outlive this, and must not change meanwhile.
  explicit LiveGraph(const MemberList& member_list);

  /// The peers to which that peer should have a link, sorted.
  std::vector<Rank> wanted(Rank id) const;
  /// Whether edges that are both live and wanted lead from one peer to the other.
  bool joins(Rank from, Rank to) const;

 private:
  void bridge(const std::set<Rank>& rim);
  void add(Rank a, Rank b);

  const MemberList& member_list_;
  std::multimap<Rank, Rank> bridges_;
};

/// Lists the absent peers that can be reached from `nearest`, nearest first. The search passes only
/// through absent peers, along their planned edges and their last known links.
std::vector<Rank> absent_behind(const MemberList& member_list, const std::vector<Rank>& nearest);

}  // namespace rumor
