#include "algorithms/node/executor.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/collectives/tree_mean.h"
#include "algorithms/node/validation.h"
#include "core/buffer/checksum.h"
#include "core/util/float_mode.h"
#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::size_t kAuditValues = 4096;
constexpr std::uint64_t kMixesASample = 8;

}  // namespace

std::size_t Executor::memory_size(const Schedule& schedule) {
  return schedule.state_size() +
         (schedule.compression().corrects_skew ? schedule.layout().flat_size() : 0) +
         (schedule.algorithm() == Algorithm::kAllreduce ? Reducer::memory_size(schedule) : 0);
}

Executor::Executor(const Schedule& schedule, std::unique_ptr<Backend> backend, Rank self,
                   ThreadPool& threads)
    : schedule_(schedule),
      layout_(schedule.layout()),
      backend_(std::move(backend)),
      self_(self),
      memory_(zeroed_floats(memory_size(schedule))) {
  if (schedule.algorithm() != Algorithm::kAllreduce) return;
  reducer_.emplace(schedule, self, memory_.as<float>().first(schedule.state_size()),
                   memory_.as<float>().subspan(schedule.state_size()), threads);
}

void Executor::bind(std::vector<TensorView> views) {
  backend_->bind(views);
  views_ = std::move(views);
}

TaskResult Executor::run(const Task& task) {
  const IeeeMode ieee;
  return std::visit([this](const auto& it) { return perform(it); }, task);
}

Payload Executor::predict_diff(const RoundTask& task) {
  const IeeeMode ieee;
  if (!schedule_.can_fuse(task.mix, *task.publish)) return {};
  std::size_t parts = schedule_.segments(*task.publish).size();
  std::vector<MixInput> inputs;
  for (const NeighbourRound& input : task.inputs) {
    const Publication& diff = input.backlog[0];
    if (!schedule_.is_valid_head(task.mix, diff.payload, diff.ends)) return {};
    parts = std::min(parts, count_parts(diff.payload, diff.ends));
    inputs.push_back({input.replica, input.weight, &diff.payload, &diff.ends});
  }
  return backend_->predict_diff(with_turn({task.mix, inputs, task.publish}), parts);
}

SavedTensors Executor::save() {
  const IeeeMode ieee;
  SavedTensors saved{zeroed_floats(layout_.flat_size()), read_published(),
                     Payload(layout_.tensors().size()), to_bytes(text_of(memory_.as()))};
  for (const std::size_t tensor : layout_.buffers()) saved.raw[tensor] = read_tensor(tensor);
  backend_->read_live(saved.live.as<float>());
  if (!is_valid_flat(layout_, saved.live)) {
    saved.live = saved.published;
    return saved;
  }
  for (const std::size_t tensor : layout_.weights()) {
    const TensorInfo& info = layout_[tensor];
    if (!is_half(info.dtype) || info.count == 0) continue;
    backend_->read_master(tensor, saved.live.as<float>().subspan(info.flat, info.count));
    saved.raw[tensor] = read_tensor(tensor);
  }
  return saved;
}

void Executor::restore(const SavedTensors& saved) {
  run(FollowTask{saved.live});
  backend_->write_published(saved.published.as<float>());
  std::fill(std::ranges::copy(saved.memory.as(), memory_.data()).out,
            memory_.data() + memory_.size(), std::byte{0});
  for (std::size_t tensor = 0; tensor < saved.raw.size(); ++tensor) {
    if (!saved.raw[tensor].empty()) backend_->write_tensor(tensor, saved.raw[tensor].data());
  }
}

void Executor::revert() {
  const IeeeMode ieee;
  backend_->roll_back();
}

std::vector<MixInput> Executor::take_in(const RoundTask& task, TaskResult& result) {
  std::vector<MixInput> inputs;
  inputs.reserve(task.inputs.size());
  for (const NeighbourRound& input : task.inputs) {
    if (task.whole) {
      const Publication& sent = input.backlog[0];
      inputs.push_back(
          sent.kind == Publication::Kind::kWhole
              ? MixInput{0, input.weight, &sent.payload, &sent.ends}
              : MixInput{.weight = input.weight, .flat = sent.payload[0].as<float>().data()});
      continue;
    }
    // In step with its neighbours, a peer has just the one diff, and takes it in as it mixes.
    std::span<const Publication> backlog = input.backlog;
    const bool fused = !backlog.empty() && backlog.back().kind == Publication::Kind::kDiff &&
                       backlog.back().slice() == task.mix;
    const bool sound = catch_up(input.replica, backlog.first(backlog.size() - (fused ? 1 : 0)));
    if (!sound) result.mismatched.push_back(input.neighbour);
    inputs.push_back({input.replica, sound ? input.weight : 0});
    if (!fused || !sound) continue;
    inputs.back().diff = &backlog.back().payload;
    inputs.back().ends = &backlog.back().ends;
  }
  return inputs;
}

void Executor::sample_gaps(const RoundTask& task, const RoundPlan& pass, TaskResult& result) {
  if (pass.inputs.empty()) return;
  // In a rotation, an even stride could meet the same neighbour every time.
  const std::uint64_t due = task.whole ? mixes_ / kMixesASample % kMixesASample : 0;
  ++mixes_;
  if (mixes_ > 1 && mixes_ % kMixesASample != due) return;
  const ConsensusDistance gaps = task.whole ? measure_whole_gaps(schedule_, *backend_, pass)
                                            : measure_gaps(schedule_, *backend_, pass.inputs);
  for (std::size_t i = 0; i < task.inputs.size(); ++i) {
    result.gaps[task.inputs[i].neighbour] = gaps.relative(i);
  }
  if (schedule_.algorithm() == Algorithm::kChoco &&
      mixes_ % (kMixesASample * schedule_.interval()) == 0) {
    result.warning = drift_.check(schedule_.compression(), gaps);
  }
}

TaskResult Executor::perform(const RoundTask& task) {
  backend_->keep_replicas(task.replicas);
  TaskResult result;
  const std::vector<MixInput> inputs = take_in(task, result);
  if (task.snapshot && !std::exchange(is_captured_, false)) {
    roll_back_if(backend_->find_non_finite());
    backend_->capture();
  }
  const auto mix = inputs.empty() ? std::nullopt : std::optional(task.mix);
  RoundPlan plan = {mix, inputs, task.snapshot ? std::nullopt : task.publish, audited(task.publish),
                    audited(mix)};
  plan.whole = task.whole;
  if (task.gain > 0 && !task.snapshot) {
    plan.correction = memory_.as<float>().subspan(schedule_.state_size());
    plan.gain = task.gain;
  }
  if (task.whole) sample_gaps(task, plan, result);
  RoundResult pass = run_pass(plan);
  for (std::size_t i = 0; i < pass.replica_checksums.size(); ++i) {
    const NeighbourRound& input = task.inputs[i];
    if (inputs[i].diff != nullptr && pass.replica_checksums[i] != input.backlog.back().checksum) {
      result.mismatched.push_back(input.neighbour);
    }
  }
  if (!task.whole) sample_gaps(task, plan, result);
  if (!task.publish) return result;

  roll_back_if(pass.non_finite);
  if (!pass.non_finite && ++clean_rounds_ >= schedule_.interval_of(*task.publish))
    recent_rollbacks_ = 0;
  if (!task.alone)
    result.payload = task.snapshot ? Payload{read_published()} : std::move(pass.diff);
  result.checksum = pass.checksum;
  return result;
}

TaskResult Executor::perform(const ReadReplicaTask& task) {
  backend_->keep_replicas(task.replicas);
  if (!catch_up(task.input.replica, task.input.backlog))
    return {.mismatched = {task.input.neighbour}};
  const Bytes flat(layout_.flat_size() * sizeof(float));
  backend_->read_replica(task.input.replica, flat.as<float>(), 0);
  return {{flat}};
}

TaskResult Executor::perform(const SnapshotTask& /*task*/) { return {{read_published()}}; }

TaskResult Executor::perform(const CaptureTask& /*task*/) {
  capture_or_refuse();
  return {};
}

TaskResult Executor::perform(const FollowTask& task) {
  backend_->write_published(task.flat.as<float>());
  backend_->roll_back();
  return {};
}

TaskResult Executor::perform(const DigestTask& /*task*/) {
  const Bytes checksums(layout_.tensors().size() * sizeof(std::uint64_t));
  for (std::size_t tensor = 0; tensor < layout_.tensors().size(); ++tensor) {
    checksums.as<std::uint64_t>()[tensor] = checksum(read_tensor(tensor).as());
  }
  return {{checksums}};
}

TaskResult Executor::perform(const LoadTask& task) {
  for (std::size_t tensor = 0; tensor < task.tensors.size(); ++tensor) {
    if (!task.tensors[tensor].empty()) backend_->write_tensor(tensor, task.tensors[tensor].data());
  }
  capture_or_refuse();
  if (task.replicas == 0) return {};
  backend_->keep_replicas(task.replicas);
  const Bytes flat = read_published();
  for (std::size_t replica = 0; replica < task.replicas; ++replica) {
    backend_->write_replica(replica, flat.as<float>());
  }
  return {};
}

TaskResult Executor::perform(const ServeTask& task) {
  if (task.checksums.empty()) return {};
  roll_back_if(backend_->find_non_finite());
  TaskResult result;
  for (std::size_t tensor = 0; tensor < layout_.tensors().size(); ++tensor) {
    const Bytes values = read_tensor(tensor);
    const bool known = checksum(values.as()) == task.checksums[0].as<std::uint64_t>()[tensor];
    // A NaN among the weights has often passed through a buffer too, such as a running mean.
    const bool poisoned = rollbacks_ > 0 && layout_[tensor].role == Role::kBuffer &&
                          !is_finite(layout_[tensor], values);
    result.payload.push_back(known || poisoned ? Bytes() : values);
  }
  return result;
}

TaskResult Executor::perform(const ContributeTask& task) {
  roll_back_if(backend_->find_non_finite());
  return {contribute(layout_, *backend_, task)};
}

TaskResult Executor::perform(const AdoptTask& task) {
  adopt_mean(layout_, *backend_, task.mean);
  return {};
}

RoundPlan Executor::with_turn(RoundPlan pass) const {
  pass.key = round_key(schedule_.compression().seed, self_, pass.publish->round);
  pass.states = memory_.as<float>();
  return pass;
}

RoundResult Executor::run_pass(RoundPlan pass) {
  if (!pass.publish) return backend_->run(pass);
  pass = with_turn(pass);
  if (!pass.mix || schedule_.can_fuse(*pass.mix, *pass.publish)) return backend_->run(pass);
  RoundResult mixed = backend_->run({.mix = pass.mix,
                                     .inputs = pass.inputs,
                                     .replica_window = pass.replica_window,
                                     .whole = pass.whole});
  pass.mix.reset();
  pass.inputs = {};
  RoundResult result = backend_->run(pass);
  result.replica_checksums = std::move(mixed.replica_checksums);
  return result;
}

// Returns whether the replica passed its audits.
bool Executor::catch_up(std::size_t replica, std::span<const Publication> backlog) {
  return std::ranges::all_of(backlog, [&](const Publication& sent) {
    if (sent.kind != Publication::Kind::kDiff) {
      backend_->write_replica(replica, sent.payload[0].as<float>());
      return true;
    }
    const MixInput input = {replica, 0, &sent.payload, &sent.ends};
    const RoundPlan pass = {sent.slice(), {&input, 1}, std::nullopt, {}, audited(sent.round)};
    return backend_->run(pass).replica_checksums[0] == sent.checksum;
  });
}

// Hashing all of p would cost as much as a round, so each round takes the next window of it.
Window Executor::audited(std::optional<Slice> slice) const {
  const std::size_t size = layout_.flat_size();
  if (size == 0 || !slice) return {};
  const std::size_t offset =
      slice->round % ((size + kAuditValues - 1) / kAuditValues) * kAuditValues;
  return {offset, std::min(kAuditValues, size - offset)};
}

Bytes Executor::read_tensor(std::size_t tensor) {
  Bytes values(layout_[tensor].bytes());
  backend_->read_tensor(tensor, values.data());
  return values;
}

Bytes Executor::read_published() {
  Bytes flat(layout_.flat_size() * sizeof(float));
  backend_->read_published(flat.as<float>(), 0);
  return flat;
}

void Executor::capture_or_refuse() {
  if (const auto tensor = backend_->find_non_finite()) {
    throw InvalidArgument(cat("tensor ", quote(layout_[*tensor].name),
                              " holds NaN or Inf. Gossip needs finite weights to start from."));
  }
  backend_->capture();
}

void Executor::roll_back_if(std::optional<std::size_t> non_finite) {
  if (!non_finite) return;
  backend_->roll_back();
  culprit_ = *non_finite;
  clean_rounds_ = 0;
  ++rollbacks_;
  if (++recent_rollbacks_ >= kMaxRollbacks) {
    throw Error(cat("tensor ", quote(last_non_finite()), " has held NaN or Inf ", kMaxRollbacks,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
}

}  // namespace rumor
