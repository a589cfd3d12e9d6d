#include "algorithms/node/request_runner.h"

#include <rumor/error.h>

#include <algorithm>
#include <bit>

#include "algorithms/collectives/numbers.h"
#include "algorithms/collectives/tree_mean.h"
#include "core/util/invariant.h"
#include "core/util/text.h"

namespace rumor {

Sides::NodeState RequestRunner::state() const {
  const bool in_round = request_ && (std::holds_alternative<StepRequest>(*request_) ||
                                     std::holds_alternative<ReduceRequest>(*request_));
  return {protocol_.clock(), services_.results.count(), in_round,
          services_.collectives.gathering()};
}

void RequestRunner::begin(Request request) {
  RUMOR_ASSERT(!busy() && !services_.membership.has_left());
  services_.bootstrap.on_request();
  services_.outcome = {};
  // A program that restarts often loads its own old model, and need not say so. So a joiner keeps
  // the run's weights, whatever is written to them, even by its first optimizer step.
  if (has_just_joined())
    own_tasks_.push_back(make_task([this] { services_.executor.backend().roll_back(); }, [] {}));
  std::visit(Overloaded{[&](StepRequest& it) {
                          begin_training();
                          services_.samplers.on_step(it.seconds);
                          protocol_.begin_step(it);
                        },
                        [&](ReduceRequest& it) {
                          begin_training();
                          protocol_.begin_reduce(it);
                        },
                        [&](CollectiveRequest& it) { begin_collective(it); },
                        [&](ResyncRequest& /*it*/) { begin_resync(); },
                        [&](RestoreRequest& it) {
                          services_.sides.on_load(it.clock, state(), has_stepped_);
                          protocol_.restore(it);
                          services_.samplers.restore(it.sampler_positions);
                          it.references.clear();
                        },
                        [](auto& /*it*/) {}},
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

void RequestRunner::begin_training() {
  just_joined_ = false;
  has_stepped_ = true;
  services_.loop_checks.on_step(services_.executor.binding(), protocol_.clock().progress);
  services_.membership.wake(services_.actions);
}

void RequestRunner::begin_resync() {
  if (has_just_joined()) {
    return services_.actions.warn(
        "the run is under way, so this peer keeps the run's weights and not those that it loaded.");
  }
  if (!std::exchange(services_.executor.binding().resync_is_repair, false))
    services_.loop_checks.on_load(protocol_.clock().progress);
  protocol_.resync();
  own_tasks_.push_back(make_task(
      [this] {
        services_.jump_guard.allow_live();
        services_.executor.capture_or_refuse();
      },
      [] {}));
}

void RequestRunner::begin_collective(const CollectiveRequest& request) {
  services_.membership.wake(services_.actions);
  if (moves_tensors(request.purpose)) {
    return own_tasks_.push_back(make_task(
        [this, state = protocol_.caller_state()] { return services_.compared_jump.offer(state); },
        [this, purpose = request.purpose](const CallerState& state) {
          services_.collectives.begin(purpose, {}, state);
        }));
  }
  std::vector<double> values = request.values;
  if (request.purpose == Purpose::kGather) {
    const auto id = static_cast<double>(services_.self());
    values.insert(values.begin(), {id, static_cast<double>(values.size())});
  } else {
    values = to_terms(values);
    // The warnings get rarer, since a program may give such a number at every step.
    if (count_left_out(values) > 0 && std::has_single_bit(++unusable_means_))
      services_.actions.warn(
          "mean() got NaN, Inf or a number beyond 1e300. The mean leaves it out.");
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
    if (round && !searching && !services_.membership.is_short() && !services_.sides.is_contested())
      collectives.report(*round, services_.sides.lineage().id);
  }
  if (!searching) services_.results.advance();
}

void RequestRunner::take_collective_result() {
  if (!services_.collectives.gathering()) protocol_.cancel_round();
  std::optional<Result> result = services_.collectives.take_result();
  if (!result) return;
  if (moves_tensors(result->purpose)) {
    services_.executor.binding().received_attachment =
        attachment_of(services_.context.layout(), result->payload);
  }
  if (result->purpose == Purpose::kAverage) {
    own_tasks_.push_back(make_task(
        [this, result] {
          services_.compared_jump.accept(result->caller_state);
          adopt_mean(services_.executor, result->payload);
        },
        [this, result] { protocol_.take_average(*result); }));
    report_left_out();
    services_.loop_checks.on_average();
  } else if (result->size_mismatch) {
    services_.outcome.error = "the peers gave mean() different numbers of values.";
  } else if (result->purpose == Purpose::kMean) {
    services_.outcome.values =
        to_means(result->values, std::get<CollectiveRequest>(*request_).values);
  } else {
    services_.outcome = {std::move(result->values), std::move(result->payload)};
  }
}

// Peers that have left on purpose are no news. Those that were lost may still be training.
void RequestRunner::report_left_out() {
  services_.outcome.left_out = services_.collectives.left_out();
  std::vector<std::string> lost;
  for (const Rank id : services_.outcome.left_out) {
    if (!services_.member_list().has_left(id))
      lost.push_back(quote(services_.member_list().name(id)));
  }
  if (lost.empty()) return;
  services_.actions.warn(cat("the average leaves out ", some_of(lost),
                             ". A peer that is only cut off ends with another model."));
}

Task RequestRunner::next_task() {
  Task task;
  if (!own_tasks_.empty()) {
    task = std::move(own_tasks_.front());
    own_tasks_.pop_front();
  }
  if (!task) task = fit_replicas();
  if (!task && is_waiting_for_replica())
    task = protocol_.read_replica(std::get<ReplicaRequest>(*request_).neighbour);
  if (!task) {
    task = services_.bootstrap.next_task(protocol_.clock_of_weights(),
                                         std::bind_front(&RequestRunner::on_started, this));
  }
  if (!task) task = protocol_.next_task(services_.membership.is_short() && !services_.last_round);
  if (!task && (protocol_.running() || services_.collectives.gathering())) {
    task = services_.bootstrap.adopt(
        [this](const Tensors& tensors, std::optional<Rank> donor) { on_adopted(tensors, *donor); });
  }
  return task ? task : services_.collectives.next_task();
}

// No task is out, so the executor's count may be read.
Task RequestRunner::fit_replicas() {
  const SyncProtocol::ReplicaNeed need = protocol_.replica_need();
  if (services_.executor.has_replicas(need.count)) return {};
  return make_task([this, need] { return services_.executor.keep_replicas(need.count); },
                   [this, need](const std::optional<std::string>& failure) {
                     if (failure) services_.link_without_memory = {need.last_user, *failure};
                   });
}

void RequestRunner::on_started(const Tensors& tensors, std::optional<Rank> donor) {
  services_.sides.on_start(tensors, donor);
  protocol_.start(tensors);
  if (tensors.founding) return services_.samplers.on_founding();
  just_joined_ = true;
  if (has_just_joined()) services_.samplers.follow_run();
  services_.actions.inform(cat("joined the run at step ", tensors.progress,
                               ", with the weights of ", services_.member_list().describe(*donor)));
}

void RequestRunner::on_adopted(const Tensors& tensors, Rank donor) {
  services_.sides.on_adopt(tensors, donor, services_.actions);
  protocol_.adopt(tensors);
  services_.samplers.follow_run();
  CallerState caller_state = protocol_.caller_state();
  caller_state.out_of_sync = true;
  services_.collectives.on_adoption(caller_state);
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
