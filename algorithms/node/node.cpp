#include "algorithms/node/node.h"

#include <rumor/error.h>

#include <algorithm>
#include <utility>

#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

Node::Node(const Topology& topology, const Member& self, const ValidatedOptions& options)
    : membership_(topology, self, options),
      bootstrap_(member_list().tree(), options.broadcast, self.instance),
      rounds_(self.id, topology.graph, options),
      view_{0, member_list().tree()},
      results_(view_),
      collectives_(view_, results_),
      reduction_(collectives_, rounds_),
      staleness_(options.staleness),
      reduces_(options.reduces()) {
  advance();
}

// Even a checkpoint that is further on must not take over a run: it may be of an earlier one.
bool Node::keeps_weights() const {
  return just_joined_ && (rounds_.clock().round > 0 || member_list().self().contact);
}

std::vector<Rank> Node::awaited() const {
  return rounds_.running() ? rounds_.awaited() : collectives_.awaited();
}

void Node::begin(Request call) {
  RUMOR_ASSERT(!busy() && !membership_.has_left());
  bootstrap_.on_call();
  outcome_ = {};
  std::visit(
      Overloaded{[&](StepRequest& it) { begin_step(it); },
                 [&](CollectiveRequest& it) { begin_collective(it); },
                 [&](ReduceRequest& it) {
                   just_joined_ = false;
                   membership_.wake();
                   reduction_.begin(std::move(it.gradients));
                 },
                 [&](ResyncRequest& /*it*/) {
                   rounds_.resync();
                   reduction_.set_out_of_sync();
                   call_has_task_ = true;
                 },
                 [&](RestoreRequest& it) {
                   rounds_.restore(it.clock);
                   reduction_.doubt();
                 },
                 [&](ReplicaRequest& /*it*/) { call_has_task_ = true; }, [](auto& /*it*/) {}},
      call);
  call_ = std::move(call);
  advance();
}

// No peer can be past that round before the word reaches it: it travels ahead of the rounds that
// each waits for. Under `allreduce`, each waits for all.
void Node::halt() {
  if (membership_.has_left()) return;
  on_halt(rounds_.clock().round + 2 + (reduces_ ? 0 : (staleness_ + 1) * member_list().reach()));
  advance();
}

void Node::fail(std::exception_ptr failure, const std::string& reason) {
  depart(std::move(failure), reason);
}

void Node::tick(double seconds) {
  membership_.tick(seconds);
  advance();
}

void Node::on_open(Rank id, const Hello& hello) {
  if (membership_.links().contains(id))
    close(id, LinkEnd{LinkEnd::Kind::kDeclined, "a new one replaces it"});
  membership_.on_open(id, hello);
  bootstrap_.on_open(id);
  rounds_.on_open(id, !membership_.is_disturbed(), outbox_);
  if (last_round_) outbox_.push_back({id, Halt{*last_round_}});
  advance();
}

void Node::on_unopened(Rank id, const LinkEnd& end) {
  membership_.on_unopened(id, end, actions_);
  advance();
}

void Node::on_close(Rank id, const LinkEnd& end) {
  close(id, end);
  advance();
}

void Node::receive(Rank from, Message message) {
  try {
    dispatch(from, message);
  } catch (const Violation& violation) {
    return reject(violation);
  }
  advance();
}

void Node::reject(const Violation& violation) {
  membership_.record_violation(violation, actions_);
  hang_up(violation.neighbour);
  advance();
}

void Node::finish(TaskResult result) {
  const Owner owner = std::exchange(owner_, Owner::kNobody);
  RUMOR_ASSERT(owner != Owner::kNobody);
  for (const Rank id : result.mismatched) {
    if (!membership_.links().contains(id)) {
      rounds_.on_close(id, false);
    } else if (membership_.record_violation({id, "has other weights than our replica of it"},
                                            actions_)) {
      hang_up(id);
    } else {
      rounds_.mend(id, outbox_);
    }
  }
  if (result.warning) actions_.notices.push_back({Notice::Level::kWarning, *result.warning});
  if (owner == Owner::kRounds) {
    rounds_.finish(std::move(result), results_.count(), outbox_);
  } else if (owner == Owner::kCollectives) {
    collectives_.finish(std::move(result), outbox_);
  } else if (owner == Owner::kReduction) {
    outcome_.payload = reduction_.finish(std::move(result), actions_.notices);
    if (!reduction_.active() && std::holds_alternative<StepRequest>(*call_)) rounds_.begin(true);
  } else if (owner == Owner::kCall) {
    finish_call_task(result);
  } else if (const auto start = bootstrap_.finish(std::move(result), rounds_.clock().round,
                                                  rounds_.clock().progress, outbox_)) {
    rounds_.start(start->tensors, outbox_);
    just_joined_ = !start->tensors.founding;
    if (just_joined_) {
      reduction_.set_out_of_sync();
      actions_.notices.push_back(
          {Notice::Level::kInfo,
           cat("joined the run at step ", start->tensors.progress, ", with the weights of ",
               member_list().describe(*start->donor))});
    }
  }
  advance();
}

void Node::begin_step(const StepRequest& call) {
  rounds_.note_step(call.seconds);
  just_joined_ = false;
  membership_.wake();
  if (reduces_ && !reduction_.take_reduced()) return reduction_.begin(std::nullopt);
  rounds_.begin(true);
}

void Node::begin_collective(CollectiveRequest& call) {
  membership_.wake();
  if (call.purpose == Purpose::kGather) {
    call.values.insert(call.values.begin(), {static_cast<double>(member_list().self().id),
                                             static_cast<double>(call.values.size())});
  }
  const Clock& clock = rounds_.clock();
  collectives_.begin(call.purpose, std::move(call.values),
                     reduces_ ? CallerState{clock.progress, clock.round} : CallerState{});
}

void Node::dispatch(Rank from, Message& message) {
  std::visit(Overloaded{[&](Members& it) { membership_.receive(from, it); },
                        [&](Halt& it) { on_halt(it.round); },
                        [&](Leave& /*it*/) { close(from, std::nullopt); },
                        [&](TensorsRequest& it) { bootstrap_.receive(from, std::move(it)); },
                        [&](Tensors& it) { bootstrap_.receive(from, std::move(it)); },
                        [&](Subscribe& it) {
                          bootstrap_.on_subscribe(from);
                          rounds_.receive(from, it);
                        },
                        [&](Publication& it) { rounds_.receive(from, std::move(it)); },
                        [&](Ready& it) { collectives_.receive(from, std::move(it)); },
                        [&](Decision& it) { collectives_.receive(from, std::move(it), outbox_); },
                        [&](PartialMean& it) { collectives_.receive(from, std::move(it)); },
                        [&](Result& it) { collectives_.receive(std::move(it), outbox_); },
                        [&](ResultOffer& it) { results_.receive(from, it, outbox_); },
                        [&](ResultFetch& it) { results_.receive(from, it, outbox_); },
                        [&](ResultAck& it) { results_.receive(from, it); }},
             message);
}

void Node::on_halt(std::uint64_t round) {
  if (last_round_ && *last_round_ <= round) return;
  last_round_ = round;
  outbox_.push_back({kEveryone, Halt{round}});
}

void Node::close(Rank id, const std::optional<LinkEnd>& end) {
  post();
  membership_.on_close(id, end, actions_);
  bootstrap_.on_close(id);
  rounds_.on_close(id, !end);
  results_.on_close(id);
  collectives_.on_close(id);
}

void Node::hang_up(Rank id) {
  close(id, LinkEnd{LinkEnd::Kind::kDeclined, "it broke the protocol"});
  actions_.hangups.push_back(id);
}

void Node::finish_call_task(TaskResult& result) {
  if (!result.mismatched.empty()) return;
  call_has_task_ = false;
  outcome_.payload = std::move(result.payload);
  if (const std::optional<Result> average = std::exchange(average_, std::nullopt)) {
    rounds_.skip_to(average->caller_state.round, average->caller_state.progress);
    rounds_.adopt({average->attempt.id(), average->payload[0]}, average->attempt.view == view_.id,
                  results_.count(), outbox_);
  }
}

void Node::advance() {
  follow_members();
  if (!membership_.has_left()) {
    if (membership_.is_disturbed() && !bootstrap_.has_weights())
      bootstrap_.on_disturbed(member_list().can_found());
    if (membership_.has_passed_barrier()) bootstrap_.on_connected();
    bootstrap_.advance(outbox_);
    follow_collective();
    plan();
  }
  post();
}

void Node::follow_members() {
  const bool needs_others =
      rounds_.running() || collectives_.active() || reduction_.active() || results_.holds();
  const Membership::NodeState node_state = {bootstrap_.run(), needs_others,
                                            last_round_.has_value()};
  while (true) {
    if (const auto reason = membership_.update(node_state, actions_, outbox_)) {
      return depart(std::make_exception_ptr(PeerFailure(*reason)), reason);
    }
    const std::optional<Rank> surplus = membership_.surplus();
    if (!surplus) break;
    outbox_.push_back({*surplus, Leave{}});
    close(*surplus, std::nullopt);
  }
  if (view_.id == member_list().view()) return;
  view_ = {member_list().view(), member_list().tree()};
  results_.on_new_view(outbox_);
  rounds_.on_new_view();
  reduction_.doubt();
}

// While a peer searches, the list may lack peers that live. So it lets no collective end.
void Node::follow_collective() {
  const bool certain = !member_list().self().searching && !membership_.is_short();
  // A root that decides a mean while it waits in average() goes on to the next number at once.
  std::optional<std::uint64_t> tried;
  for (collectives_.follow(); collectives_.gathering() && !rounds_.running() &&
                              !has_reached_halt() &&
                              std::exchange(tried, results_.count()) != results_.count();) {
    // A later round from a neighbour that has completed this collective is no reason to run one:
    // our own result is on its way.
    if (!reduces_ && (rounds_.is_behind(results_.count()) || last_round_)) {
      rounds_.begin(false);
    } else if (certain) {
      collectives_.report(reduces_ ? 0 : rounds_.clock().round, outbox_);
    }
  }
  if (!member_list().self().searching) results_.advance(outbox_);
  if (owner_ != Owner::kNobody || !call_ || !std::holds_alternative<CollectiveRequest>(*call_))
    return;

  if (!collectives_.gathering()) rounds_.cancel();
  std::optional<Result> result = collectives_.take_result();
  if (!result) return;
  if (result->purpose == Purpose::kAverage) {
    average_ = std::move(result);
    call_has_task_ = true;
  } else if (result->size_mismatch) {
    outcome_.error = "the peers gave mean() different numbers of values.";
  } else {
    outcome_ = {std::move(result->values), std::move(result->payload)};
  }
}

void Node::plan() {
  if (!call_ || owner_ != Owner::kNobody) return;
  if (std::holds_alternative<FinishRequest>(*call_)) {
    if (!results_.holds()) depart(nullptr, std::nullopt);
    return;
  }
  if (call_has_task_) plan_call();
  if (owner_ != Owner::kNobody ||
      lend(Owner::kStartup, bootstrap_.next_task(rounds_.initial_links()))) {
    return;
  }
  const bool held = membership_.is_short() && !last_round_ && !rounds_.owes_snapshot();
  if (!held && lend(Owner::kRounds, rounds_.next_task(outbox_))) return;
  if (lend(Owner::kCollectives, collectives_.next_task())) return;
  if (lend(Owner::kReduction, reduction_.next_task())) return;
  if (rounds_.running() || call_has_task_) return;

  const bool in_rounds = std::holds_alternative<StepRequest>(*call_) || collectives_.gathering();
  if ((in_rounds && has_reached_halt()) || (last_round_ && !bootstrap_.has_weights())) {
    // The others need the last mean of the gradients to stop at the same step.
    if (reduces_ && results_.holds()) return;
    const std::string reason =
        cat("the run was asked to stop, and has after round ", *last_round_, ".");
    depart(std::make_exception_ptr(Stopped(reason)), reason);
  } else if (bootstrap_.has_weights() && !collectives_.active()) {
    call_.reset();
  }
}

void Node::plan_call() {
  const auto* replica = std::get_if<ReplicaRequest>(&*call_);
  if (replica != nullptr && !rounds_.keeps_replicas()) {
    call_has_task_ = false;
    outcome_.error =
        cat(reduces_ ? "the algorithm allreduce" : "a time-varying graph", " keeps no replicas.");
  } else if (replica == nullptr) {
    lend(Owner::kCall, average_ ? Task(AdoptTask{average_->payload}) : CaptureTask{});
  } else if (!lend(Owner::kCall, rounds_.read_replica(replica->neighbour, outbox_)) &&
             !rounds_.expects_replica(replica->neighbour)) {
    call_has_task_ = false;
    outcome_.error = cat("there is no replica of ", quote(member_list().name(replica->neighbour)),
                         " in this round: the link to it has just changed.");
  }
}

bool Node::lend(Owner owner, std::optional<Task> task) {
  if (!task) return false;
  owner_ = owner;
  task_ = std::move(task);
  return true;
}

bool Node::has_reached_halt() const { return last_round_ && rounds_.clock().round >= *last_round_; }

void Node::depart(std::exception_ptr failure, const std::optional<std::string>& reason) {
  if (membership_.has_left()) return;
  post();
  membership_.leave(reason, actions_);
  failure_ = std::move(failure);
  call_.reset();
  task_.reset();
}

void Node::post() {
  const std::set<Rank>& links = membership_.links();
  for (Envelope& envelope : std::exchange(outbox_, {})) {
    if (envelope.to == kEveryone) {
      for (const Rank id : links) actions_.messages.push_back({id, envelope.message});
    } else if (links.contains(envelope.to)) {
      actions_.messages.push_back(std::move(envelope));
    }
  }
}

}  // namespace rumor
