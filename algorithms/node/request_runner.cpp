#include "algorithms/node/request_runner.h"

#include <rumor/error.h>

#include "algorithms/collectives/tree_mean.h"
#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

void RequestRunner::begin(Request request) {
  RUMOR_ASSERT(!busy() && !services_.membership.has_left());
  services_.bootstrap.on_request();
  services_.outcome = {};
  const auto begin_training = [this] {
    just_joined_ = false;
    services_.membership.wake();
  };
  std::visit(
      Overloaded{[&](StepRequest& it) {
                   begin_training();
                   protocol_.begin_step(it);
                 },
                 [&](ReduceRequest& it) {
                   begin_training();
                   protocol_.begin_reduce(it);
                 },
                 [&](CollectiveRequest& it) { begin_collective(it); },
                 [&](ResyncRequest& /*it*/) {
                   protocol_.resync();
                   own_task_ = make_task([this] { services_.executor.capture_or_refuse(); }, [] {});
                 },
                 [&](RestoreRequest& it) { protocol_.restore(it.clock); }, [](auto& /*it*/) {}},
      request);
  request_ = std::move(request);
}

void RequestRunner::advance() {
  advance_collective();
  if (!request_ || task_is_out_) return;
  if (std::holds_alternative<FinishRequest>(*request_)) {
    if (!services_.results.holds()) services_.leave(nullptr, std::nullopt);
    return;
  }
  if (std::holds_alternative<CollectiveRequest>(*request_)) take_collective_result();
  task_ = next_task();
  task_is_out_ = task_ != nullptr;
  if (!task_is_out_) end_request_if_done();
}

void RequestRunner::finish(const Completion& completion) {
  RUMOR_ASSERT(task_is_out_);
  task_is_out_ = false;
  completion();
}

void RequestRunner::begin_collective(CollectiveRequest& request) {
  services_.membership.wake();
  std::vector<double>& values = request.values;
  if (request.purpose == Purpose::kGather) {
    const auto id = static_cast<double>(services_.self());
    values.insert(values.begin(), {id, static_cast<double>(values.size())});
  }
  services_.collectives.begin(request.purpose, std::move(values), protocol_.caller_state());
}

// While this peer searches for lost peers, its member list may lack some that are alive. So it lets
// no collective end.
void RequestRunner::advance_collective() {
  Collectives& collectives = services_.collectives;
  const bool searching = services_.member_list().self().searching;
  collectives.follow_view();
  // This loops because a root that waits in average() can complete the others' mean(), and must
  // then report to the next collective at once.
  std::optional<std::uint64_t> tried;
  while (collectives.gathering() && !protocol_.running() && !has_reached_last_round() &&
         std::exchange(tried, services_.results.count()) != services_.results.count()) {
    const std::optional<std::uint64_t> round = protocol_.wait_in_collective();
    if (round && !searching && !services_.membership.is_short()) collectives.report(*round);
  }
  if (!searching) services_.results.advance();
}

void RequestRunner::take_collective_result() {
  if (!services_.collectives.gathering()) protocol_.cancel_round();
  std::optional<Result> result = services_.collectives.take_result();
  if (!result) return;
  if (result->purpose == Purpose::kAverage) {
    own_task_ = make_task([this, mean = result->payload] { adopt_mean(services_.executor, mean); },
                          [this, result] { protocol_.adopt(*result); });
  } else if (result->size_mismatch) {
    services_.outcome.error = "the peers gave mean() different numbers of values.";
  } else {
    services_.outcome = {std::move(result->values), std::move(result->payload)};
  }
}

Task RequestRunner::next_task() {
  Task task = std::exchange(own_task_, {});
  if (is_waiting_for_replica())
    task = protocol_.read_replica(std::get<ReplicaRequest>(*request_).neighbour);
  if (!task) {
    task = services_.bootstrap.next_task(protocol_.clock(),
                                         [this](const auto& start) { on_started(start); });
  }
  if (!task) task = protocol_.next_task(services_.membership.is_short() && !services_.last_round);
  return task ? task : services_.collectives.next_task();
}

void RequestRunner::on_started(const Bootstrap::Start& start) {
  protocol_.start(start.tensors);
  if (start.tensors.founding) return;
  just_joined_ = true;
  services_.actions.inform(cat("joined the run at step ", start.tensors.progress,
                               ", with the weights of ",
                               services_.member_list().describe(*start.donor)));
}

void RequestRunner::end_request_if_done() {
  if (protocol_.running() || is_waiting_for_replica()) return;
  const bool has_weights = services_.bootstrap.has_weights();
  const bool in_rounds =
      std::holds_alternative<StepRequest>(*request_) || services_.collectives.gathering();
  if ((in_rounds && has_reached_last_round()) || (services_.last_round && !has_weights)) {
    const std::string reason =
        cat("the run was asked to stop, and stopped after round ", *services_.last_round, ".");
    if (protocol_.can_stop()) services_.leave(std::make_exception_ptr(Stopped(reason)), reason);
  } else if (has_weights && !services_.collectives.active()) {
    request_.reset();
  }
}

bool RequestRunner::is_waiting_for_replica() const {
  const Outcome& outcome = services_.outcome;
  return std::holds_alternative<ReplicaRequest>(*request_) && outcome.payload.empty() &&
         !outcome.error;
}

bool RequestRunner::has_reached_last_round() const {
  return services_.last_round && protocol_.clock().round >= *services_.last_round;
}

}  // namespace rumor
