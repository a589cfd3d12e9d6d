#include "algorithms/collectives/collectives.h"

#include <algorithm>
#include <utility>

#include "algorithms/jumps/jump_guard.h"
#include "core/util/invariant.h"

namespace rumor {
namespace {

// If a result arrives at all, it comes from one of the last few attempts.
constexpr std::size_t kRememberedAttempts = 4096;

void merge(TopTwo& total, const TopTwo& part) {
  total.second = std::max({total.second, part.second, std::min(total.first, part.first)});
  total.first = std::max(total.first, part.first);
}

void merge(CallerState& total, const CallerState& part) {
  merge(total.changes, part.changes);
  merge(total.gradients, part.gradients);
  total.has_jump = total.has_jump || part.has_jump;
  total.merges = total.merges || part.merges;
  total.is_behind = total.is_behind && part.is_behind;
  total.out_of_sync = total.out_of_sync || part.out_of_sync || total.progress != part.progress ||
                      total.round != part.round || total.reduces_changes != part.reduces_changes ||
                      (total.checksum && part.checksum && total.checksum != part.checksum);
  total.progress = std::max(total.progress, part.progress);
  total.round = std::max(total.round, part.round);
  total.reduces_changes = total.reduces_changes || part.reduces_changes;
  total.checksums_missing = total.checksums_missing || part.checksums_missing ||
                            total.checksum.has_value() != part.checksum.has_value();
  if (!total.checksum) total.checksum = part.checksum;
}

void merge(Ready& total, const Ready& part) {
  if (part.purpose < total.purpose)
    total = part;
  else if (part.purpose == total.purpose) {
    total.callers += part.callers;
    total.size_mismatch = total.size_mismatch || part.size_mismatch;
    merge(total.caller_state, part.caller_state);
    if (total.purpose == Purpose::kGather) {
      total.values.insert(total.values.end(), part.values.begin(), part.values.end());
    } else if (total.values.size() == part.values.size()) {
      std::ranges::transform(total.values, part.values, total.values.begin(), std::plus());
    } else {
      total.size_mismatch = true;
    }
  }
}

}  // namespace

std::vector<Rank> Collectives::awaited() const {
  std::vector<Rank> ids;
  if (stage_ == Stage::kGather || stage_ == Stage::kContribute) {
    std::ranges::copy_if(view_.tree.children, std::back_inserter(ids), [this](Rank id) {
      const auto child = children_.find(id);
      if (child == children_.end()) return true;
      const Child& it = child->second;
      return gathering() ? !it.ready || it.ready->attempt != attempt_ : it.pieces.empty();
    });
  }
  if (active() && ids.empty() && view_.tree.parent) ids.push_back(*view_.tree.parent);
  return ids;
}

bool Collectives::sees_other_lineage(std::uint64_t own) const {
  return gathering() && std::ranges::any_of(children_, [&](const auto& child) {
           const std::optional<Ready>& ready = child.second.ready;
           return ready && ready->attempt == attempt_ && ready->lineage != own;
         });
}

void Collectives::on_adoption(const CallerState& caller_state) {
  if (!active()) return;
  caller_state_ = caller_state;
  joined_.clear();
  encoded_in_.reset();
}

void Collectives::begin(Purpose purpose, std::vector<double> values, CallerState caller_state) {
  RUMOR_ASSERT(!active());
  stage_ = Stage::kGather;
  wanted_ = purpose;
  values_ = std::move(values);
  caller_state_ = caller_state;
  joined_.clear();
  encoded_in_.reset();
}

// If the last result was for another purpose than this peer's, the peer keeps waiting, now in the
// next collective.
void Collectives::follow_view() {
  const Attempt current = {results_.count(), view_.id};
  if (std::exchange(attempt_, current) == current) return;
  reported_round_.reset();
  forget_pieces();
  if (active()) stage_ = Stage::kGather;
}

void Collectives::report(std::uint64_t round, std::uint64_t lineage) {
  const TreeNode& tree = view_.tree;
  const auto waits = [&](Rank child) {
    const auto& ready = children_[child].ready;
    return ready && ready->attempt == attempt_ && ready->round == round &&
           ready->lineage == lineage;
  };
  if (!gathering() || reported_round_ == round || !std::ranges::all_of(tree.children, waits))
    return;

  Ready total{attempt_, round, wanted_, 1, false, values_, caller_state_, lineage};
  total.caller_state.merges = merges_;
  for (const Rank child : tree.children) merge(total, *children_[child].ready);
  if (!std::exchange(reported_round_, round)) joined_.push_back({attempt_, view_.absent});
  if (joined_.size() > kRememberedAttempts) joined_.pop_front();
  if (!tree.parent) return decide_at_root(std::move(total));
  outbox_.push_back({*tree.parent, std::move(total)});
}

void Collectives::decide_at_root(Ready total) {
  if (!moves_tensors(total.purpose))
    return receive(Result{attempt_, total.purpose, total.size_mismatch, std::move(total.values)});
  CallerState& all = total.caller_state;
  all.has_jump =
      all.has_jump && total.callers > 1 && JumpGuard::dwarfs(all.changes.first, all.changes.second);
  const bool aligns = total.purpose == Purpose::kReduce && (all.out_of_sync || all.has_jump);
  all.proposes = all.proposes && !aligns;
  decide({attempt_, aligns ? Purpose::kAlign : total.purpose, all});
}

Task Collectives::next_task() {
  const TreeNode& tree = view_.tree;
  const auto has_partial = [this](Rank child) { return !children_[child].pieces.empty(); };
  if (stage_ != Stage::kContribute || !std::ranges::all_of(tree.children, has_partial)) return {};
  Subtree subtree{.decision = decision_,
                  .piece = combined_pieces_,
                  .is_root = !tree.parent,
                  .is_alone = !tree.parent && tree.children.empty()};
  std::size_t peers = 0;
  for (const Rank child : tree.children) {
    PartialMean partial = std::move(children_[child].pieces.front());
    children_[child].pieces.pop_front();
    peers += partial.peers;
    subtree.has_silent_child = subtree.has_silent_child || partial.peers == 0;
    if (partial.peers > 0) subtree.children.push_back(std::move(partial));
  }
  const bool reduces = decision_.purpose == Purpose::kReduce;
  // The root must give a mean, even if a peer has misled it about who is furthest on.
  subtree.includes_self = takes_part() || (subtree.is_root && peers == 0 && !reduces);
  if (subtree.includes_self) ++peers;
  if (reduces)
    encoded_in_ = decision_.caller_state.proposes ? std::nullopt : std::optional(attempt_);
  stage_ = Stage::kCombine;
  return make_task(
      [this, reduces, subtree] { return reduces ? reduce_(subtree) : tree_mean_.combine(subtree); },
      [this, peers](Payload mean) { pass_on(std::move(mean), peers); });
}

void Collectives::pass_on(Payload mean, std::size_t peers) {
  // A new attempt may have begun while the task ran.
  if (stage_ != Stage::kCombine) return;
  const std::size_t piece = combined_pieces_++;
  stage_ = combined_pieces_ < pieces() ? Stage::kContribute : Stage::kAwaitMean;
  if (const auto parent = view_.tree.parent) {
    outbox_.push_back({*parent, PartialMean{attempt_, peers, decision_.payload_kind(),
                                            peers > 0 ? mean : Payload(), piece}});
  } else if (pieces() > 1) {
    take_final({attempt_, peers, decision_.payload_kind(), std::move(mean), piece, true});
  } else if (decision_.payload_kind() == PayloadKind::kProposals) {
    Decision second = {attempt_, Purpose::kReduce, decision_.caller_state, std::move(mean)};
    second.caller_state.proposes = false;
    decide(std::move(second));
  } else {
    receive(
        Result{attempt_, decision_.purpose, false, {}, std::move(mean), decision_.caller_state});
  }
}

void Collectives::take_final(const PartialMean& piece) {
  for (const Rank child : view_.tree.children) outbox_.push_back({child, piece});
  append_piece(context_, piece, final_mean_);
  if (++final_pieces_ < pieces()) return;
  take({attempt_,
        decision_.purpose,
        false,
        {},
        std::exchange(final_mean_, {}),
        decision_.caller_state},
       ResultDelivery::Children::kHaveIt);
}

void Collectives::forget_pieces() {
  for (auto& [rank, child] : children_) child = {std::move(child.ready)};
  combined_pieces_ = final_pieces_ = 0;
  final_mean_.clear();
}

void Collectives::receive(Rank from, Decision decision) {
  if (decision.attempt != attempt_) return;
  const bool due =
      decision.payload.empty()
          ? gathering() && reported_round_ && decision.purpose <= wanted_
          : stage_ == Stage::kAwaitMean && decision_.payload_kind() == PayloadKind::kProposals;
  if (from != view_.tree.parent || !due) throw Violation{from, "decided a collective out of turn"};
  decide(std::move(decision));
}

void Collectives::receive(Rank from, PartialMean partial) {
  if (partial.attempt != attempt_) return;
  const bool is_next = partial.is_final
                           ? from == view_.tree.parent && partial.piece == final_pieces_ &&
                                 final_pieces_ < combined_pieces_
                           : partial.piece == children_[from].received++;
  if (!active() || gathering() || partial.payload_kind != decision_.payload_kind() || !is_next)
    throw Violation{from, "sent a partial mean out of turn"};
  if (partial.is_final) return take_final(partial);
  children_[from].pieces.push_back(std::move(partial));
}

void Collectives::take(Result result, ResultDelivery::Children children) {
  if (!results_.hold(result, children)) return;
  const Purpose purpose = result.purpose == Purpose::kAlign ? Purpose::kReduce : result.purpose;
  // The reducer remembers only what it encoded last, so it can apply only that attempt's result.
  const auto joined = std::ranges::find(joined_, result.attempt, &Joined::attempt);
  const bool can_apply = result.purpose != Purpose::kReduce || encoded_in_ == result.attempt;
  if (active() && purpose == wanted_ && joined != joined_.end() && can_apply) {
    left_out_ = joined->absent;
    if (moves_tensors(result.purpose) && result.purpose != Purpose::kPreview) merges_ = false;
    result.size_mismatch = result.size_mismatch ||
                           (wanted_ == Purpose::kMean && result.values.size() != values_.size());
    result_ = std::move(result);
    stage_ = Stage::kIdle;
  }
  follow_view();
}

// A peer does not contribute if it has jumped. Nor does it if it is behind, and so has only old
// weights.
bool Collectives::takes_part() const {
  if (decision_.purpose <= Purpose::kReduce && wanted_ != Purpose::kReduce) return false;
  const CallerState& all = decision_.caller_state;
  if (all.leaves_out(caller_state_.changes.first)) return false;
  if (caller_state_.is_behind && !all.is_behind) return false;
  return all.merges || caller_state_.progress >= all.progress;
}

void Collectives::decide(Decision decision) {
  for (const Rank child : view_.tree.children) outbox_.push_back({child, decision});
  decision_ = std::move(decision);
  forget_pieces();
  stage_ = Stage::kContribute;
}

}  // namespace rumor
