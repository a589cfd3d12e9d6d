#include "algorithms/sides/verdict.h"

#include <algorithm>
#include <set>
#include <tuple>

namespace rumor {
namespace {

using Origin = Lineage::Origin;

// A side was idle if it has spent less than this share of another side's time on steps. Time is
// what counts, because a peer that is cut off waits for nobody, and so takes many more steps.
constexpr double kIdleShare = 0.25;

void add_standing(std::optional<Standing>& total, const Standing& own) {
  if (!total) total = own;
  total->progress = std::max(total->progress, own.progress);
  total->steps = std::max(total->steps, own.steps);
  total->seconds = std::max(total->seconds, own.seconds);
  total->has_young_lineage = total->has_young_lineage && own.has_young_lineage;
  total->parted_by_load = total->parted_by_load && own.parted_by_load;
}

// Peers that wait for nobody may train before they hear of better weights. However many they are,
// they must not replace those.
bool is_outdated_by(const Side& side, const Side& other) {
  if (side.lineage.id == other.lineage.id || side.lineage.origin == Origin::kLoad) return false;
  // The other side was slower to load its checkpoint at the start.
  if (other.lineage.origin == Origin::kResume && other.lineage.progress > side.standing->progress)
    return true;
  // This side is a quorum that has restarted out of the other's reach, and founded the run anew.
  const auto training = [](const Side& it) {
    return static_cast<double>(it.standing->progress) * static_cast<double>(it.members.size());
  };
  return side.lineage.origin == Origin::kStart && side.lineage.id != 0 &&
         !other.standing->has_young_lineage && training(other) > 2 * training(side);
}

// Orders the lineages that meet. The greatest survives.
auto precedence(const Side& side, std::span<const Side> sides) {
  enum { kOutdated, kLoadedInMidRun, kJustStarted, kResumed, kLive };
  if (std::ranges::any_of(sides, [&](const Side& other) { return is_outdated_by(side, other); }))
    return std::pair(kOutdated, std::uint64_t{0});
  const bool is_largest = std::ranges::all_of(sides, [&](const Side& other) {
    return &other == &side || other.members.size() < side.members.size();
  });
  const Lineage& lineage = side.lineage;
  // Peers that were away when most others loaded a checkpoint have no say in that load.
  const bool is_majority_load =
      lineage.origin == Origin::kLoad && !side.standing->parted_by_load && is_largest;
  if (!side.standing->has_young_lineage || is_majority_load)
    return std::pair(kLive, std::uint64_t{0});
  if (lineage.origin == Origin::kStart) return std::pair(kJustStarted, std::uint64_t{0});
  return std::pair(lineage.origin == Origin::kResume ? kResumed : kLoadedInMidRun,
                   lineage.progress);
}

bool has_surviving_lineage(const Side& side, std::span<const Side> sides) {
  const auto of = [&](const Side& it) { return precedence(it, sides); };
  const auto best = of(*std::ranges::max_element(sides, {}, of));
  return std::ranges::any_of(
      sides, [&](const Side& it) { return it.lineage.id == side.lineage.id && of(it) == best; });
}

// How many steps a side has taken since it parted from the other. A peer that has joined since then
// cannot count them, but its progress shows them.
std::uint64_t steps_apart(const Side& side, const Side& other) {
  const std::uint64_t own = side.standing->progress;
  const bool is_comparable = side.lineage.id == other.lineage.id;
  const std::uint64_t lead = is_comparable ? own - std::min(own, other.standing->progress) : 0;
  return std::max(side.standing->steps, lead);
}

}  // namespace

bool is_released(const MemberList& member_list, Rank a, Rank b) {
  const auto holds = [&](Rank id, Rank other) {
    const Member* record = member_list.record(id);
    return record != nullptr && std::ranges::binary_search(record->held_links, other);
  };
  return !holds(a, b) && !holds(b, a);
}

std::optional<std::vector<Side>> find_sides(const MemberList& member_list) {
  std::set<Rank> unplaced;
  for (const Rank id : member_list.present()) {
    const Member* record = member_list.record(id);
    if (record == nullptr) return std::nullopt;
    if (record->state == Member::State::kTraining) unplaced.insert(id);
  }
  std::vector<Side> sides;
  while (!unplaced.empty()) {
    Side& side = sides.emplace_back(Side{{unplaced.extract(unplaced.begin()).value()}});
    side.lineage = member_list.record(side.members[0])->lineage;
    for (std::size_t next = 0; next < side.members.size(); ++next) {
      const Member& record = *member_list.record(side.members[next]);
      if (record.standing) add_standing(side.standing, *record.standing);
      for (const Rank other : record.links) {
        if (unplaced.contains(other) && member_list.lists(other, record.id) &&
            is_released(member_list, record.id, other) &&
            member_list.record(other)->lineage.id == side.lineage.id) {
          side.members.push_back(unplaced.extract(other).value());
        }
      }
    }
    std::ranges::sort(side.members);
  }
  return sides;
}

std::vector<Verdict> judge(std::span<const Side> sides, std::uint64_t few_steps) {
  std::vector<const Side*> survivors;
  for (const Side& side : sides) {
    if (has_surviving_lineage(side, sides)) survivors.push_back(&side);
  }
  const auto survives = [&](const Side& side) { return std::ranges::count(survivors, &side) > 0; };
  const auto was_idle = [&](const Side& side) {
    return std::ranges::any_of(survivors, [&](const Side* other) {
      return side.standing->seconds < kIdleShare * other->standing->seconds &&
             steps_apart(side, *other) + few_steps < steps_apart(*other, side);
    });
  };
  const Side& winner = **std::ranges::max_element(survivors, {}, [&](const Side* side) {
    return std::tuple(!was_idle(*side), side->members.size(), side->standing->progress);
  });

  const auto verdict_on = [&](const Side& side) -> Verdict {
    if (&side == &winner) return {Fate::kWins};
    const bool is_kin = side.lineage.id == winner.lineage.id;
    if (!is_kin && side.lineage.origin == Origin::kStart && winner.lineage.origin == Origin::kStart)
      return {Fate::kAdopts, "started the run a second time, apart from the others"};
    if (!survives(side)) {
      const bool loaded = side.lineage.origin != Origin::kStart && side.standing->has_young_lineage;
      return {Fate::kAdopts, loaded ? "loaded a checkpoint that the others did not load"
                                    : "lacks the checkpoint that the others loaded"};
    }
    const std::uint64_t own = steps_apart(side, winner);
    const std::uint64_t theirs = steps_apart(winner, side);
    if (is_kin && std::max(own, theirs) <= few_steps) return {Fate::kRejoins};
    if (was_idle(side)) return {Fate::kAdopts, "was idle while the others trained"};
    if (side.members.size() < winner.members.size()) return {Fate::kAdopts, "has fewer peers"};
    if (!is_kin) return {Fate::kAdopts, "trains from another checkpoint"};
    if (2 * own + few_steps < theirs) return {Fate::kAdopts, "is far behind"};
    return {Fate::kMerges};
  };
  std::vector<Verdict> verdicts(sides.size());
  std::ranges::transform(sides, verdicts.begin(), verdict_on);
  return verdicts;
}

}  // namespace rumor
