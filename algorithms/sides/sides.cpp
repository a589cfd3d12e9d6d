#include "algorithms/sides/sides.h"

#include <algorithm>

#include "core/util/random.h"
#include "core/util/text.h"

namespace rumor {
namespace {

using Origin = Lineage::Origin;

// Peers that have been apart for at most this many steps, plus the staleness, just mix again.
constexpr std::uint64_t kFewSteps = 8;

}  // namespace

Sides::Sides(Membership& membership, const ValidatedOptions& options)
    : membership_(membership), few_steps_(kFewSteps + options.staleness) {}

bool Sides::is_released(Rank neighbour) const {
  return rumor::is_released(member_list(), member_list().self().id, neighbour);
}

void Sides::on_open(Rank neighbour) {
  if (!membership_.is_unbroken()) hold(neighbour);
}

void Sides::on_other_lineage() {
  if (membership_.is_disturbed()) return;
  membership_.disturb();
  state_ = State::kAwaitingVerdict;
}

// Peers resume bit for bit if their checkpoints are of the same round. In mid-run, they go back to
// the same step, and the earlier lineage tells one such load from the next.
void Sides::on_load(const Clock& saved, const NodeState& before, bool has_stepped) {
  self().lineage = {
      .id = has_stepped ? Random(lineage().id, saved.progress).next() : saved.round + 1,
      .origin = has_stepped ? Origin::kLoad : Origin::kResume,
      .progress = saved.progress,
      .round = has_stepped ? before.clock.round : 0,
      .collectives = before.collectives};
  self().standing.reset();
  meter_.jump_to(saved.progress);
  ++loads_;
}

void Sides::on_start(const Tensors& tensors, std::optional<Rank> donor) {
  if (!tensors.founding) return join_side_of(tensors, *donor);
  self().lineage = tensors.lineage;
  meter_.jump_to(tensors.progress);
  if (donor) release(*donor);
}

void Sides::on_adopt(const Tensors& tensors, Rank donor, Actions& actions) {
  const std::uint64_t steps = self().standing ? self().standing->steps : 0;
  actions.warn(cat("took the weights of ", member_list().describe(donor), " at step ",
                   tensors.progress, ", because this peer's side ", reason_, ". It was at step ",
                   node_state_.clock.progress, ", and gives up the ", steps,
                   " steps that it trained since the sides parted."));
  ++adoptions_;
  join_side_of(tensors, donor);
}

void Sides::on_serve(Rank taker, Actions& actions) {
  release(taker);
  const Member* record = member_list().record(taker);
  if (record == nullptr || !record->standing) return;
  actions.warn(cat(member_list().describe(taker), " takes this peer's weights at step ",
                   node_state_.clock.progress, ". It was at step ", record->standing->progress,
                   ", and gives up the ", record->standing->steps,
                   " steps that it trained since the sides parted."));
}

void Sides::update(const NodeState& node_state, Actions& actions) {
  node_state_ = node_state;
  meter_.on_progress(node_state.clock.progress);
  if (!membership_.is_disturbed() || self().state != Member::State::kTraining) return;
  donors_.clear();
  if (std::exchange(view_, member_list().view()) != member_list().view()) follow_member_list();
  if (sides_.empty()) return;
  release_links_to(sides_[0]);
  if (sides_.size() > 1) return decide(actions);
  state_ = State::kUnited;
  self().standing.reset();
}

void Sides::hold(Rank neighbour) {
  std::vector<Rank>& held = self().held_links;
  if (!std::ranges::binary_search(held, neighbour))
    held.insert(std::ranges::lower_bound(held, neighbour), neighbour);
}

void Sides::release(Rank neighbour) { std::erase(self().held_links, neighbour); }

// A link stays held until the other end's records are here. They may show that its side has gone on
// without this peer's.
void Sides::release_links_to(const Side& side) {
  std::erase_if(self().held_links,
                [&](Rank id) { return side.contains(id) && membership_.has_heard(id); });
}

void Sides::join_side_of(const Tensors& tensors, Rank donor) {
  for (const Rank id : membership_.links()) hold(id);
  release(donor);
  self().lineage = tensors.lineage;
  self().standing.reset();
  meter_ = TrainingMeter(tensors.progress);
  companions_ = {self().id};
  partings_.clear();
}

void Sides::follow_member_list() {
  sides_ = find_sides(member_list()).value_or(std::vector<Side>());
  if (sides_.empty()) return;
  std::ranges::stable_partition(sides_, [this](const Side& it) { return it.contains(self().id); });
  // Until the first fault, all peers of the topology were on one side.
  if (companions_.empty()) {
    for (Rank id = 0; id < member_list().topology().names.size(); ++id) companions_.push_back(id);
  }
  for (const Rank id : std::exchange(companions_, sides_[0].members)) {
    if (!sides_[0].contains(id)) partings_[id] = {meter_.reading(), loads_};
  }
  // A peer that starts again keeps nothing of the weights with which it left.
  std::erase_if(partings_, [this](const auto& it) {
    const Member* record = member_list().record(it.first);
    return record != nullptr && record->state == Member::State::kStarting;
  });
}

// Peers that all load a checkpoint do not do so at the same moment. This peer has let a load pass
// only once it has trained on, or waits in a collective that the other side entered after its load.
bool Sides::may_still_load(const Side& other) const {
  const Lineage& theirs = other.lineage;
  if (theirs.id == lineage().id || theirs.origin == Origin::kStart) return false;
  if (lineage().origin != Origin::kStart && lineage().round >= theirs.round) return false;
  if (node_state_.gathering && node_state_.collectives >= theirs.collectives) return false;
  if (theirs.origin == Origin::kResume) return !node_state_.in_round;
  return node_state_.clock.round < theirs.round + few_steps_;
}

// With several other sides, this counts from the earliest parting. That errs toward an adoption,
// which is loud, and away from mixing.
Standing Sides::standing() const {
  std::optional<Parting> first;
  for (const auto& [id, parting] : partings_) {
    const bool is_outsider = member_list().is_present(id) && !sides_[0].contains(id);
    if (is_outsider && (!first || parting.reading.seconds < first->reading.seconds))
      first = parting;
  }
  const Parting since = first.value_or(Parting());
  const std::uint64_t progress = node_state_.clock.progress;
  // In lockstep, the farthest peer may be this many steps on before it hears of a load.
  const std::uint64_t youth = few_steps_ * (2 + member_list().reach());
  return {.progress = progress,
          .steps = meter_.reading().steps - since.reading.steps,
          .seconds = meter_.reading().seconds - since.reading.seconds,
          .has_young_lineage = progress <= lineage().progress + youth,
          .parted_by_load = loads_ > 0 && since.loads == loads_};
}

void Sides::decide(Actions& actions) {
  const auto others = std::span(sides_).subspan(1);
  if (!self().standing &&
      std::ranges::none_of(others, [this](const Side& it) { return may_still_load(it); })) {
    self().standing = standing();
  }
  const auto has_standing = [](const Side& it) { return it.standing.has_value(); };
  if (!std::ranges::all_of(sides_, has_standing) || !member_list().is_settled()) {
    const bool has_load = std::ranges::any_of(sides_, [&](const Side& it) {
      return it.lineage.origin == Origin::kLoad &&
             !std::ranges::all_of(
                 sides_, [&](const Side& other) { return other.lineage.id == it.lineage.id; });
    });
    state_ = has_load ? State::kAwaitingLoads : State::kAwaitingVerdict;
    return;
  }
  const std::vector<Verdict> verdicts = judge(sides_, few_steps_);
  if (verdicts[0].fate == Fate::kAdopts) {
    state_ = State::kLost;
    reason_ = verdicts[0].reason;
    const auto winner = std::ranges::find(verdicts, Fate::kWins, &Verdict::fate) - verdicts.begin();
    std::ranges::copy_if(membership_.links(), std::back_inserter(donors_),
                         [&](Rank id) { return sides_[winner].contains(id); });
    // The donor releases its end as it sends, but this peer joins it only once it has loaded.
    for (const Rank id : donors_) hold(id);
    return;
  }
  const bool is_new = std::exchange(state_, State::kWon) != State::kWon;
  for (std::size_t i = 0; i < sides_.size(); ++i) {
    if (verdicts[i].fate != Fate::kAdopts) release_links_to(sides_[i]);
  }
  if (std::ranges::count(verdicts, Fate::kMerges, &Verdict::fate) == 0) return;
  has_merged_ = true;
  if (is_new)
    actions.warn(
        "has met peers that trained apart from it. Neither side is larger or far ahead, so their "
        "weights merge.");
}

}  // namespace rumor
