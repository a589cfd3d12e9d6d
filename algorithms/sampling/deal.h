#pragma once

#include <map>
#include <vector>

#include "algorithms/sampling/sampler_news.h"

namespace rumor {

/// Says which peer takes the sample at each position. Peers with the same plan and the same members
/// get the same answers, so their shares are disjoint.
///
/// Positions go to the plan's peers in turn, in proportion to their weights. A member that the plan
/// does not list takes an equal part from all. The members divide an absent peer's positions.
class Deal {
 public:
  /// `members` is sorted, and not empty. `reached` has the position up to which a peer is known to
  /// have taken its samples. `founders` is the number of peers in the topology.
  Deal(const SharePlan& plan, std::size_t founders, std::vector<Rank> members,
       std::map<Rank, std::uint64_t> reached);

  /// The peer that would take this position if none were absent.
  Rank planned_owner(std::uint64_t position) const;
  /// It is an absent peer only if that peer has already taken the sample.
  Rank owner(std::uint64_t position) const;
  /// The first position from that one on that a member owns.
  std::uint64_t next_of(Rank member, std::uint64_t position) const;
  /// How many positions of that range a member owns. Beyond `kMostCounted` positions, it is an
  /// estimate from the first of them.
  std::uint64_t count(Rank member, std::uint64_t from, std::uint64_t size) const;

  static constexpr std::uint64_t kMostCounted = std::uint64_t{1} << 20;

 private:
  struct Rotation {
    std::uint64_t from = 0;
    std::vector<Rank> turns;      // Each peer appears as often as its weight says, evenly spread.
    std::vector<bool> is_listed;  // For each of the members.
  };

  Rotation make_rotation(const Shares& shares) const;
  const Rotation& rotation_at(std::uint64_t position) const;

  std::vector<Rank> members_;
  std::map<Rank, std::uint64_t> reached_;
  std::vector<Rotation> rotations_;
};

}  // namespace rumor
