#include "runtime/peer/engine.h"

#include <algorithm>
#include <chrono>

#include "core/util/float_mode.h"
#include "core/util/text.h"
#include "runtime/group/group_backend.h"
#include "runtime/peer/backends.h"

namespace rumor {
namespace {

Executor make_executor(const EngineContext& context, const Member& self, int device,
                       const Log& log) {
  const std::size_t links = self.contact ? 1 : context.topology.graph.degree(self.id);
  const std::size_t replicas = links * context.replicas_per_link();
  const BackendNeeds needs = {context.options, context.schedule, context.rule, context.threads,
                              replicas};
  if (const auto& binding = context.options.binding; binding && binding->group)
    return {context, make_group_backend(*binding->group, needs, self.name), replicas};
  return {context, make_backend(needs, device, log), replicas};
}

}  // namespace

std::size_t kernel_threads(const ValidatedOptions& options) {
  if (options.threads > 0) return options.threads;
  const auto cores = static_cast<std::int64_t>(available_cores());
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS"));
  return std::clamp<std::int64_t>(asked.value_or(cores), 1, cores);
}

Engine::Engine(const EngineContext& context, const Member& self,
               const std::vector<TensorView>& tensors, Transport& transport, const Log& log)
    : executor_(make_executor(context, self, device_of(tensors), log)),
      node_(context, self, executor_),
      connections_(node_, transport, log),
      log_(log) {
  executor_.bind(tensors);
  stats_.kernel = executor_.backend().kernel();
  stats_.interval = context.schedule.interval();
  stats_.parameters = context.schedule.layout().parameters();
}

Stats Engine::stats() const {
  Stats stats = stats_;
  const auto& [interval, alignments, unclocked_rounds, distances] = node_.protocol().measures();
  const Clock clock = step_end_.value_or(node_.protocol().clock());
  stats.rounds = clock.round + unclocked_rounds;
  stats.progress = clock.progress;
  stats.interval = std::max<std::uint64_t>(stats.interval, interval);
  stats.alignments = alignments;
  stats.adoptions = node_.adoptions();
  stats.bytes_sent = connections_.bytes_sent();
  stats.bytes_received = connections_.bytes_received();
  for (const auto& [neighbour, distance] : distances) {
    stats.disagreement += distance / static_cast<double>(distances.size());
  }
  return stats;
}

void Engine::begin(Request request) {
  if (std::holds_alternative<StepRequest>(request)) ++stats_.steps;
  node_.begin(std::move(request));
  connections_.flush();
}

void Engine::use_samplers(const std::function<void(Samplers&)>& use) {
  node_.use_samplers(use);
  connections_.flush();
}

void Engine::halt() {
  node_.halt();
  connections_.flush();
}

void Engine::fail(std::exception_ptr failure, const std::string& reason) {
  node_.fail(std::move(failure), reason);
  connections_.flush();
}

void Engine::tick(double seconds) {
  node_.tick(seconds);
  connections_.flush();
}

Engine::TaskDone Engine::run(const Task& task) {
  const IeeeMode ieee;
  const auto start = std::chrono::steady_clock::now();
  Completion completion = task();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {std::move(completion), elapsed.count()};
}

void Engine::on_release(const Clock& step_end) {
  step_end_ = step_end;
  count_rollbacks();
}

void Engine::finish(const TaskDone& done) {
  step_end_.reset();
  count_rollbacks();
  stats_.seconds_computing += done.seconds;
  node_.finish(done.completion);
  connections_.flush();
}

void Engine::count_rollbacks() {
  const std::uint64_t non_finite_before = stats_.rollbacks - stats_.jumps;
  stats_.rollbacks = executor_.rollbacks();
  stats_.jumps = executor_.jumps();
  if (stats_.rollbacks - stats_.jumps != non_finite_before) {
    log_.warn(cat("tensor ", quote(executor_.last_non_finite()), " held NaN or Inf after step ",
                  stats_.steps, ". All weights are back at their last published values."));
  }
}

}  // namespace rumor
