#include "algorithms/sampling/deal.h"

#include <algorithm>
#include <cmath>
#include <utility>

namespace rumor {

Deal::Deal(const SharePlan& plan, std::size_t founders, std::vector<Rank> members,
           std::map<Rank, std::uint64_t> reached)
    : members_(std::move(members)), reached_(std::move(reached)) {
  if (plan.changes.empty() || plan.changes[0].from > 0) {
    Shares equal;
    for (Rank id = 0; id < founders; ++id) equal.weights[id] = 1;
    rotations_.push_back(make_rotation(equal));
  }
  for (const Shares& shares : plan.changes) rotations_.push_back(make_rotation(shares));
}

// The member that may claim a position moves on by one in each pass through the turns. So it claims
// each peer's turns equally often.
Rank Deal::planned_owner(std::uint64_t position) const {
  const Rotation& rotation = rotation_at(position);
  const std::uint64_t pass = position / rotation.turns.size();
  const std::uint64_t turn = position % rotation.turns.size();
  const std::size_t claimant = (pass + turn) % members_.size();
  return rotation.is_listed[claimant] ? rotation.turns[turn] : members_[claimant];
}

Rank Deal::owner(std::uint64_t position) const {
  const Rank planned = planned_owner(position);
  if (std::ranges::binary_search(members_, planned)) return planned;
  const auto reached = reached_.find(planned);
  if (reached != reached_.end() && position < reached->second) return planned;
  const std::vector<Rank>& turns = rotation_at(position).turns;
  return members_[(position / turns.size() + position % turns.size()) % members_.size()];
}

std::uint64_t Deal::next_of(Rank member, std::uint64_t position) const {
  while (owner(position) != member) ++position;
  return position;
}

std::uint64_t Deal::count(Rank member, std::uint64_t from, std::uint64_t size) const {
  const std::uint64_t counted = std::min(size, kMostCounted);
  double owned = 0;
  for (std::uint64_t i = 0; i < counted; ++i) owned += owner(from + i) == member ? 1 : 0;
  return std::llround(owned * static_cast<double>(size) / static_cast<double>(counted));
}

Deal::Rotation Deal::make_rotation(const Shares& shares) const {
  std::vector<std::pair<double, Rank>> places;
  for (const auto& [id, weight] : shares.weights) {
    for (std::uint64_t i = 0; i < weight; ++i)
      places.emplace_back(static_cast<double>(2 * i + 1) / static_cast<double>(weight), id);
  }
  std::ranges::sort(places);
  Rotation rotation = {shares.from, {}, {}};
  for (const auto& [place, id] : places) rotation.turns.push_back(id);
  for (const Rank id : members_) rotation.is_listed.push_back(shares.weights.contains(id));
  return rotation;
}

const Deal::Rotation& Deal::rotation_at(std::uint64_t position) const {
  return *std::prev(std::ranges::upper_bound(rotations_, position, {}, &Rotation::from));
}

}  // namespace rumor
