#include "runtime/engine.h"

#include <algorithm>
#include <chrono>

#include "core/cpu/backend.h"
#include "core/text.h"
#include "cuda/backend.h"

namespace rumor {
namespace {

std::unique_ptr<Backend> make_backend(const Schedule& schedule, std::size_t replicas,
                                      ThreadPool& threads, int device) {
  if (device == kHost) return make_cpu_backend(schedule, replicas, threads);
  return make_cuda_backend(schedule, replicas, device);
}

std::size_t payload_bytes(const Message& message) {
  const Payload* payload = payload_of(message);
  return payload == nullptr ? 0 : total_size(*payload);
}

}  // namespace

std::size_t kernel_threads(const Rules& rules) {
  if (rules.threads > 0) return rules.threads;
  const auto cores = static_cast<std::int64_t>(available_cores());
  const auto asked = parse_integer(environment_variable("OMP_NUM_THREADS"));
  return std::clamp<std::int64_t>(asked.value_or(cores), 1, cores);
}

std::string describe(const Violation& violation, const Topology& topology) {
  return cat("peer ", quote(topology.names[violation.neighbour]), " ", violation.deed, ".");
}

const Payload* payload_of(const Message& message) {
  return std::visit(
      [](const auto& it) -> const Payload* {
        if constexpr (requires { it.payload; }) return &it.payload;
        return nullptr;
      },
      message);
}

Engine::Engine(Rank rank, const Topology& topology, const Rules& rules, const Schedule& schedule,
               ThreadPool& threads, const std::vector<TensorView>& tensors, Log log)
    : node_(rank, topology.graph, rules),
      worker_(schedule,
              make_backend(schedule, topology.graph.degree(rank), threads, device_of(tensors))),
      log_(std::move(log)) {
  use_stream(rules.stream);
  bind(tensors);
  stats_.kernel = worker_.backend().kernel();
  stats_.parameters = schedule.layout().parameters();
}

void Engine::begin(Call call) {
  if (std::holds_alternative<StepCall>(call)) ++stats_.steps;
  node_.begin(std::move(call));
}

void Engine::receive(Rank from, Message message) {
  stats_.bytes_received += payload_bytes(message);
  node_.receive(from, std::move(message));
}

Outbox Engine::take_outbox() {
  Outbox outbox = node_.take_outbox();
  for (const Envelope& envelope : outbox) stats_.bytes_sent += payload_bytes(envelope.message);
  return outbox;
}

Engine::Performed Engine::perform(const Task& task) {
  const auto start = std::chrono::steady_clock::now();
  TaskResult result = worker_.run(task);
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  return {std::move(result), elapsed.count()};
}

void Engine::finish(Performed performed) {
  if (worker_.rollbacks() > stats_.rollbacks) {
    log_.warn(cat("tensor ", quote(worker_.last_non_finite()), " held NaN or Inf after step ",
                  stats_.steps, ". All weights are back at their last published values."));
  }
  node_.finish(std::move(performed.result));
  stats_.rollbacks = worker_.rollbacks();
  stats_.rounds = node_.round();
  stats_.seconds_computing += performed.seconds;
}

}  // namespace rumor
