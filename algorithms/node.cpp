#include "algorithms/node.h"

#include <algorithm>
#include <utility>

#include "core/invariant.h"

namespace rumor {

Node::Node(Rank self, const Graph& graph, const Rules& rules)
    : neighbours_(graph.neighbours(self)),
      startup_(graph.tree(self), rules.broadcast),
      rounds_(neighbours_, rules),
      collectives_(self, graph.tree(self)) {}

bool Node::busy() const {
  return !startup_.done() || rounds_.running() || collectives_.active() || read_;
}

void Node::begin(Call call) {
  RUMOR_ASSERT(!busy());
  if (std::holds_alternative<StepCall>(call)) {
    rounds_.begin();
  } else if (auto* collective = std::get_if<CollectiveCall>(&call)) {
    collectives_.begin(collective->purpose, std::move(collective->values));
  } else {
    if (std::holds_alternative<ResyncCall>(call)) rounds_.resync();
    read_ = std::move(call);
  }
  advance();
}

Outcome Node::take_outcome() {
  Outcome outcome = collectives_.take_outcome();
  if (!read_result_.empty()) outcome.payload = std::exchange(read_result_, {});
  return outcome;
}

void Node::leave() {
  RUMOR_ASSERT(!busy());
  for (const Rank neighbour : neighbours_) outbox_.push_back({neighbour, Leave{}});
}

void Node::receive(Rank from, Message message) {
  std::visit(Overloaded{[&](Publication& it) { rounds_.receive(from, std::move(it)); },
                        [&](Digests& it) { startup_.receive(from, std::move(it)); },
                        [&](Tensors& it) { startup_.receive(from, std::move(it)); },
                        [&](Ready& it) { collectives_.receive(from, std::move(it)); },
                        [&](Decision& it) { collectives_.receive(from, it, outbox_); },
                        [&](PartialMean& it) { collectives_.receive(from, std::move(it)); },
                        [&](FinalMean& it) { collectives_.receive(from, std::move(it), outbox_); },
                        [&](Leave& /*leave*/) {
                          rounds_.on_leave(from);
                          departed_.push_back(from);
                        }},
             message);
  advance();
}

std::optional<Task> Node::next_task() {
  if (owner_ != Owner::kNobody) return std::nullopt;
  if (!startup_.done()) return lend(Owner::kStartup, startup_.next_task());
  if (rounds_.running()) return lend(Owner::kRounds, rounds_.next_task());
  if (read_) {
    const auto* replica = std::get_if<ReplicaCall>(&*read_);
    return lend(Owner::kRead, replica ? rounds_.read_replica(replica->neighbour) : CaptureTask{});
  }
  // An average drops the unmixed round. Waiting for it first means that no diff from before the
  // average can arrive after it.
  if (!rounds_.awaited().empty()) return std::nullopt;
  return lend(Owner::kCollectives, collectives_.next_task());
}

void Node::finish(TaskResult result) {
  const Owner owner = std::exchange(owner_, Owner::kNobody);
  RUMOR_ASSERT(owner != Owner::kNobody);
  if (owner == Owner::kStartup) {
    startup_.finish(std::move(result), outbox_);
  } else if (owner == Owner::kRounds) {
    rounds_.finish(std::move(result), collectives_.number(), outbox_);
  } else if (owner == Owner::kCollectives) {
    if (collectives_.finish(std::move(result), outbox_)) rounds_.reset();
  } else {
    read_.reset();
    read_result_ = std::move(result.payload);
  }
  advance();
}

Outbox Node::take_outbox() { return std::exchange(outbox_, {}); }

void Node::advance() {
  // A root that decides a mean while it waits in average() goes on to the next number at once.
  std::optional<std::uint64_t> tried;
  while (collectives_.gathering() && !rounds_.running() && tried != collectives_.number()) {
    tried = collectives_.number();
    // A later round from a neighbour that has completed this collective is no reason to run one:
    // our own result is on its way.
    if (rounds_.is_behind(collectives_.number())) {
      rounds_.begin();
    } else {
      collectives_.report(rounds_.round(), outbox_);
    }
  }
  for (const Rank neighbour : departed_) {
    if (startup_.needs(neighbour)) throw Violation{neighbour, "left before the run had started"};
    if (collectives_.needs(neighbour)) {
      throw Violation{neighbour,
                      "has left the run, but average() and mean() need every peer to call them"};
    }
  }
}

std::optional<Task> Node::lend(Owner owner, std::optional<Task> task) {
  if (task) owner_ = owner;
  return task;
}

}  // namespace rumor
