#include "algorithms/collectives.h"

#include <algorithm>
#include <utility>

#include "core/invariant.h"
#include "core/text.h"

namespace rumor {
namespace {

void merge(Ready& total, Rank from, const Ready& part) {
  total.purpose = std::min(total.purpose, part.purpose);
  if (part.callers == 0) return;
  if (total.callers == 0) total.sums.assign(part.sums.size(), 0);
  if (total.sums.size() != part.sums.size()) {
    throw Violation{from, cat("takes part in a mean() of ", part.sums.size(),
                              " values, while others gave ", total.sums.size())};
  }
  for (std::size_t i = 0; i < part.sums.size(); ++i) total.sums[i] += part.sums[i];
  total.callers += part.callers;
}

}  // namespace

Collectives::Collectives(Rank self, const TreeNode& tree) : self_(self), parent_(tree.parent) {
  for (const Rank rank : tree.children) children_.push_back({rank});
}

// Nobody completes a collective before all have contributed. So a neighbour that has left took part
// in this one only if we have contributed too. And unless it is our parent, we are done with it.
bool Collectives::needs(Rank neighbour) const {
  if (!active() || stage_ == Stage::kConclude) return false;
  const bool contributed = stage_ == Stage::kAwaitMean || (gathering() && reported_round_);
  if (!contributed || neighbour == parent_) return true;
  return std::ranges::find(children_, neighbour, &Child::rank) != children_.end();
}

void Collectives::begin(Purpose purpose, std::vector<double> values) {
  RUMOR_ASSERT(!active());
  stage_ = Stage::kGather;
  wanted_ = purpose;
  values_ = std::move(values);
  outcome_ = {};
}

void Collectives::report(std::uint64_t round, Outbox& outbox) {
  if (!gathering() || reported_round_ == round) return;
  const bool subtree_waits = std::ranges::all_of(children_, [&](const Child& child) {
    return child.ready && child.ready->number == number_ && child.ready->round == round;
  });
  if (!subtree_waits) return;

  Ready total{number_, round, wanted_, wanted_ == Purpose::kMean ? 1U : 0U, values_};
  for (const Child& child : children_) merge(total, child.rank, *child.ready);
  reported_round_ = round;
  if (parent_) {
    outbox.push_back({*parent_, std::move(total)});
    return;
  }
  for (double& sum : total.sums) sum /= static_cast<double>(total.callers);
  decide({number_, total.purpose, std::move(total.sums)}, outbox);
}

std::optional<Task> Collectives::next_task() {
  if (stage_ == Stage::kConclude) {
    return ConcludeTask{parent_.value_or(self_), outcome_.payload, decided_ == Purpose::kAverage};
  }
  const auto has_partial = [](const Child& child) { return child.partial.has_value(); };
  if (stage_ != Stage::kContribute || !std::ranges::all_of(children_, has_partial)) {
    return std::nullopt;
  }
  ContributeTask task{{}, !parent_};
  subtree_peers_ = 1;
  for (Child& child : children_) {
    subtree_peers_ += child.partial->peers;
    task.shares.push_back({child.rank, *std::exchange(child.partial, std::nullopt)});
  }
  return task;
}

bool Collectives::finish(TaskResult result, Outbox& outbox) {
  if (stage_ == Stage::kConclude) {
    if (decided_ == Purpose::kAverage) outcome_ = {};
    complete();
    return decided_ == Purpose::kAverage;
  }
  if (parent_) {
    outbox.push_back({*parent_, PartialMean{number_, subtree_peers_, std::move(result.payload)}});
    stage_ = Stage::kAwaitMean;
  } else {
    spread(std::move(result.payload), outbox);
  }
  return false;
}

void Collectives::receive(Rank from, Ready ready) {
  if ((ready.callers > 0) != (ready.purpose == Purpose::kMean) || ready.callers > kMaxPeers) {
    throw Violation{from, "sent a malformed contribution"};
  }
  child(from).ready = std::move(ready);
}

void Collectives::receive(Rank from, const Decision& decision, Outbox& outbox) {
  const bool fits = decision.purpose <= wanted_ &&
                    (wanted_ != Purpose::kMean || decision.means.size() == values_.size());
  if (from != parent_ || !gathering() || !reported_round_ || decision.number != number_ || !fits) {
    throw Violation{from, "decided a collective out of turn"};
  }
  decide(decision, outbox);
}

void Collectives::receive(Rank from, PartialMean partial) {
  Child& sender = child(from);
  if (stage_ != Stage::kContribute || partial.number != number_ || sender.partial ||
      partial.peers < 1 || partial.peers > kMaxPeers) {
    throw Violation{from, "sent a partial mean out of turn"};
  }
  sender.partial = std::move(partial);
}

void Collectives::receive(Rank from, FinalMean mean, Outbox& outbox) {
  if (from != parent_ || stage_ != Stage::kAwaitMean || mean.number != number_) {
    throw Violation{from, "sent a mean out of turn"};
  }
  spread(std::move(mean.payload), outbox);
}

Collectives::Child& Collectives::child(Rank rank) {
  const auto found = std::ranges::find(children_, rank, &Child::rank);
  if (found == children_.end()) throw Violation{rank, "contributed outside the spanning tree"};
  return *found;
}

void Collectives::decide(const Decision& decision, Outbox& outbox) {
  for (const Child& child : children_) outbox.push_back({child.rank, decision});
  decided_ = decision.purpose;
  if (decided_ == Purpose::kMean) {
    outcome_.values = decision.means;
    complete();
  } else {
    stage_ = Stage::kContribute;
  }
}

void Collectives::spread(Payload mean, Outbox& outbox) {
  for (const Child& child : children_) outbox.push_back({child.rank, FinalMean{number_, mean}});
  outcome_.payload = std::move(mean);
  stage_ = Stage::kConclude;
}

// A peer that came for another purpose waits on, under the next number.
void Collectives::complete() {
  ++number_;
  reported_round_.reset();
  stage_ = decided_ == wanted_ ? Stage::kIdle : Stage::kGather;
}

}  // namespace rumor
