#include "algorithms/collectives.h"

#include <algorithm>
#include <utility>

#include "core/invariant.h"

namespace rumor {
namespace {

// A result comes from one of the last few attempts, if it comes at all.
constexpr std::size_t kRememberedAttempts = 4096;

void merge(Ready& total, const Ready& part) {
  if (part.purpose < total.purpose)
    total = part;
  else if (part.purpose == total.purpose) {
    total.callers += part.callers;
    total.clash = total.clash || part.clash;
    if (total.purpose == Purpose::kGather) {
      total.values.insert(total.values.end(), part.values.begin(), part.values.end());
    } else if (total.values.size() == part.values.size()) {
      std::ranges::transform(total.values, part.values, total.values.begin(), std::plus());
    } else {
      total.clash = true;
    }
  }
}

}  // namespace

void Collectives::begin(Purpose purpose, std::vector<double> values) {
  RUMOR_ASSERT(!active());
  stage_ = Stage::kGather;
  wanted_ = purpose;
  values_ = std::move(values);
  joined_.clear();
}

// A peer that came for another purpose than the last result's waits on, under the next number.
void Collectives::follow() {
  const Attempt current = {results_.count(), view_.id};
  if (std::exchange(attempt_, current) == current) return;
  reported_round_.reset();
  for (auto& [rank, child] : children_) child.partial.reset();
  if (active()) stage_ = Stage::kGather;
}

void Collectives::report(std::uint64_t round, Outbox& outbox) {
  const TreeNode& tree = view_.tree;
  const auto waits = [&](Rank child) {
    const auto& ready = children_[child].ready;
    return ready && ready->attempt == attempt_ && ready->round == round;
  };
  if (!gathering() || reported_round_ == round || !std::ranges::all_of(tree.children, waits))
    return;

  Ready total{attempt_, round, wanted_, 1, false, values_};
  for (const Rank child : tree.children) merge(total, *children_[child].ready);
  if (!std::exchange(reported_round_, round)) joined_.push_back(attempt_);
  if (joined_.size() > kRememberedAttempts) joined_.pop_front();
  if (tree.parent) {
    outbox.push_back({*tree.parent, std::move(total)});
  } else if (moves_tensors(total.purpose)) {
    decide(total.purpose, outbox);
  } else {
    if (total.purpose == Purpose::kMean) {
      for (double& sum : total.values) sum /= static_cast<double>(total.callers);
    }
    receive(Result{attempt_, total.purpose, total.clash, std::move(total.values)}, outbox);
  }
}

std::optional<Task> Collectives::next_task() {
  const TreeNode& tree = view_.tree;
  const auto has_partial = [this](Rank child) { return children_[child].partial.has_value(); };
  if (stage_ != Stage::kContribute || !std::ranges::all_of(tree.children, has_partial)) {
    return std::nullopt;
  }
  ContributeTask task{{}, !tree.parent};
  subtree_peers_ = 1;
  for (const Rank child : tree.children) {
    task.shares.push_back(*std::exchange(children_[child].partial, std::nullopt));
    subtree_peers_ += task.shares.back().peers;
  }
  stage_ = Stage::kCombine;
  return task;
}

void Collectives::finish(TaskResult result, Outbox& outbox) {
  if (stage_ != Stage::kCombine) return;
  stage_ = Stage::kAwaitMean;
  if (const auto parent = view_.tree.parent) {
    outbox.push_back({*parent, PartialMean{attempt_, subtree_peers_, std::move(result.payload)}});
  } else {
    receive(Result{.attempt = attempt_, .purpose = decided_, .payload = std::move(result.payload)},
            outbox);
  }
}

void Collectives::receive(Rank from, const Decision& decision, Outbox& outbox) {
  if (decision.attempt != attempt_) return;
  if (from != view_.tree.parent || !gathering() || !reported_round_ || decision.purpose > wanted_) {
    throw Violation{from, "decided a collective out of turn"};
  }
  decide(decision.purpose, outbox);
}

void Collectives::receive(Rank from, PartialMean partial) {
  if (partial.attempt != attempt_) return;
  if (stage_ != Stage::kContribute) throw Violation{from, "sent a partial mean out of turn"};
  children_[from].partial = std::move(partial);
}

void Collectives::receive(Result result, Outbox& outbox) {
  if (!results_.hold(result, outbox)) return;
  if (active() && result.purpose == wanted_ && std::ranges::count(joined_, result.attempt) > 0) {
    result.clash =
        result.clash || (wanted_ == Purpose::kMean && result.values.size() != values_.size());
    result_ = std::move(result);
    stage_ = Stage::kIdle;
  }
  follow();
}

void Collectives::decide(Purpose purpose, Outbox& outbox) {
  for (const Rank child : view_.tree.children)
    outbox.push_back({child, Decision{attempt_, purpose}});
  decided_ = purpose;
  stage_ = Stage::kContribute;
}

}  // namespace rumor
