#include "algorithms/worker.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/tree_mean.h"
#include "core/checksum.h"
#include "core/float_mode.h"
#include "core/text.h"

namespace rumor {
namespace {

constexpr std::size_t kAuditValues = 4096;

}  // namespace

Worker::Worker(const Schedule& schedule, std::unique_ptr<Backend> backend)
    : schedule_(schedule), layout_(schedule.layout()), backend_(std::move(backend)) {}

TaskResult Worker::run(const Task& task) {
  const IeeeMode ieee;
  return std::visit([this](const auto& it) { return perform(it); }, task);
}

TaskResult Worker::perform(const RoundTask& task) {
  for (const NeighbourRound& input : task.inputs) check(input.neighbour, input.publication);

  std::vector<MixInput> inputs;
  for (const NeighbourRound& input : task.inputs) {
    const Publication& sent = input.publication;
    if (sent.snapshot) backend_->write_replica(input.replica, sent.payload[0].as<float>());
    inputs.push_back({input.replica, input.weight, sent.snapshot ? nullptr : &sent.payload});
  }

  TaskResult result;
  if (task.publish == 0) {
    capture_or_refuse();
  } else if (task.snapshot) {
    roll_back_if(backend_->find_non_finite());
    backend_->capture();
  }
  PassResult pass = backend_->run({task.mix, inputs, task.snapshot ? std::nullopt : task.publish,
                                   audited(task.publish), audited(task.mix)});
  if (task.publish) {
    roll_back_if(pass.non_finite);
    if (!pass.non_finite && ++clean_rounds_ >= schedule_.interval()) recent_rollbacks_ = 0;
    if (task.alone) return {};
    result.payload = task.snapshot ? Payload{read_published()} : std::move(pass.diff);
    result.audit = pass.checksum;
  }

  for (std::size_t i = 0; i < task.inputs.size(); ++i) {
    const NeighbourRound& input = task.inputs[i];
    if (pass.replica_checksums[i] != input.publication.audit) {
      throw Violation{input.neighbour,
                      cat("has other weights than our replica of it, in round ", *task.mix)};
    }
  }
  return result;
}

TaskResult Worker::perform(const DigestTask& /*task*/) {
  const Bytes digests(layout_.tensors().size() * sizeof(std::uint64_t));
  for (std::size_t tensor = 0; tensor < layout_.tensors().size(); ++tensor) {
    digests.as<std::uint64_t>()[tensor] = checksum(read_tensor(tensor).as());
  }
  return {{digests}};
}

TaskResult Worker::perform(const LoadTask& task) {
  if (task.parent) {
    const auto fits = [](const Bytes& part, const TensorInfo& info) {
      return part.empty() || part.size() == info.bytes();
    };
    if (!std::ranges::equal(task.tensors, layout_.tensors(), fits)) {
      throw Violation{*task.parent, "sent malformed starting weights"};
    }
  }
  for (std::size_t tensor = 0; tensor < task.tensors.size(); ++tensor) {
    if (!task.tensors[tensor].empty()) backend_->write_tensor(tensor, task.tensors[tensor].data());
  }
  capture_or_refuse();
  backend_->adopt(read_published().as<float>());
  return {};
}

TaskResult Worker::perform(const ServeTask& task) {
  const std::size_t count = layout_.tensors().size();
  if (task.digests.size() != 1 || task.digests[0].size() != count * sizeof(std::uint64_t)) {
    throw Violation{task.child, "sent malformed checksums"};
  }
  TaskResult result;
  for (std::size_t tensor = 0; tensor < count; ++tensor) {
    const Bytes values = read_tensor(tensor);
    const bool known = checksum(values.as()) == task.digests[0].as<std::uint64_t>()[tensor];
    result.payload.push_back(known ? Bytes() : values);
  }
  return result;
}

TaskResult Worker::perform(const ContributeTask& task) {
  for (const auto& share : task.shares) {
    if (!is_valid_mean(layout_, share.mean.payload, false)) {
      throw Violation{share.child, "sent a malformed partial mean"};
    }
  }
  roll_back_if(backend_->find_non_finite());
  return {contribute(layout_, *backend_, task)};
}

TaskResult Worker::perform(const ConcludeTask& task) {
  if (!is_valid_mean(layout_, task.mean, true)) throw Violation{task.from, "sent a malformed mean"};
  if (task.adopt) adopt_mean(layout_, *backend_, task.mean);
  return {};
}

TaskResult Worker::perform(const ReadReplicaTask& task) {
  if (task.pending) check(task.neighbour, *task.pending);
  if (task.pending && task.pending->snapshot) return {task.pending->payload};
  const Bytes flat(layout_.flat_size() * sizeof(float));
  backend_->read_replica(task.replica, 0, flat.as<float>());
  if (task.pending)
    schedule_.add_diff(task.pending->round, task.pending->payload, flat.as<float>());
  return {{flat}};
}

TaskResult Worker::perform(const CaptureTask& /*task*/) {
  capture_or_refuse();
  return {};
}

void Worker::check(Rank neighbour, const Publication& publication) const {
  const Payload& payload = publication.payload;
  const bool valid = publication.snapshot
                         ? payload.size() == 1 && is_valid_flat(layout_, payload[0])
                         : schedule_.is_valid_diff(publication.round, payload);
  if (!valid) throw Violation{neighbour, cat("sent a malformed round ", publication.round)};
}

// Hashing all of p would cost as much as a round, so each round takes the next window of it.
Window Worker::audited(std::optional<std::uint64_t> round) const {
  const std::size_t size = layout_.flat_size();
  if (size == 0 || !round) return {};
  const std::size_t offset = *round % ((size + kAuditValues - 1) / kAuditValues) * kAuditValues;
  return {offset, std::min(kAuditValues, size - offset)};
}

Bytes Worker::read_tensor(std::size_t tensor) {
  Bytes values(layout_[tensor].bytes());
  backend_->read_tensor(tensor, values.data());
  return values;
}

Bytes Worker::read_published() {
  Bytes flat(layout_.flat_size() * sizeof(float));
  backend_->read_published(0, flat.as<float>());
  return flat;
}

void Worker::capture_or_refuse() {
  if (const auto tensor = backend_->find_non_finite()) {
    throw InvalidArgument(cat("tensor ", quote(layout_[*tensor].name),
                              " holds NaN or Inf. Gossip needs finite weights to start from."));
  }
  backend_->capture();
}

void Worker::roll_back_if(std::optional<std::size_t> non_finite) {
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
