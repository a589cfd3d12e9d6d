#include "algorithms/node/validation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "algorithms/allreduce/partial_aggregate.h"
#include "algorithms/collectives/tree_mean.h"
#include "algorithms/gossip/adaptive_interval.h"
#include "core/util/text.h"
#include "topology/topology.h"

namespace rumor {
namespace {

bool is_sound(const Member& record) {
  return is_valid_name(record.name) && record.version > 0 && record.version < kMaxCount &&
         record.links.size() < kMaxPeers && record.id < (Rank{1} << 52) &&
         std::ranges::adjacent_find(record.links, std::greater_equal()) == record.links.end();
}

bool reduces(const Schedule& schedule) { return schedule.algorithm() == Algorithm::kAllreduce; }

bool is_sound(const Schedule& schedule, const Publication& it) {
  if (reduces(schedule)) return false;
  if (std::max(it.round, it.progress) >= kMaxCount || it.degree >= kMaxPeers) return false;
  const auto is_choice = [&](std::size_t interval) {
    return interval == 0 || (schedule.is_adaptive() && AdaptiveInterval::allows(interval));
  };
  if (!is_choice(it.vote.interval) || !is_choice(it.vote.proposal)) return false;
  if (it.kind == Publication::Kind::kWhole && it.payload.empty()) return true;
  if (it.kind == Publication::Kind::kDiff || it.kind == Publication::Kind::kWhole)
    return schedule.is_valid_diff(it.slice(), it.payload, it.ends);
  if (it.kind == Publication::Kind::kAverage) return it.payload.empty();
  return it.payload.size() == 1 && is_valid_flat(schedule.layout(), it.payload[0]);
}

bool is_sound(const Layout& layout, const Tensors& it) {
  const auto fits = [](const Bytes& part, const TensorInfo& info) {
    return part.empty() ||
           (part.size() == info.bytes() && (info.role != Role::kWeight || is_finite(info, part)));
  };
  return it.run != 0 && std::max(it.round, it.progress) < kMaxCount &&
         (it.payload.empty() || std::ranges::equal(it.payload, layout.tensors(), fits));
}

bool are_sound(Purpose purpose, const std::vector<double>& values) {
  if (purpose != Purpose::kGather) return values.size() <= kMaxMeanValues;
  std::size_t at = 0;
  while (at + 2 <= values.size()) {
    const double id = values[at];
    const double count = values[at + 1];
    if (!(id >= 0 && id < 0x1p53 && count >= 0 && count <= kMaxGatherValues)) return false;
    at += 2 + static_cast<std::size_t>(count);
  }
  return at == values.size() && at <= kMaxMeanValues;
}

// Of a Ready, a Decision or a Result.
template <typename Step>
bool has_sound_purpose(const Schedule& schedule, const Step& it) {
  const std::uint64_t clock = std::max(it.caller_state.progress, it.caller_state.round);
  if (!reduces(schedule)) return it.purpose > Purpose::kReduce && clock == 0;
  return clock < kMaxCount && (!it.caller_state.proposes || it.purpose == Purpose::kReduce);
}

bool is_sound(const Schedule& schedule, const Decision& it) {
  return moves_tensors(it.purpose) && has_sound_purpose(schedule, it) &&
         (it.payload.empty() || (it.payload_kind() == PayloadKind::kAggregates &&
                                 are_valid_proposals(schedule, it.payload)));
}

bool is_sound(const Schedule& schedule, const PartialMean& it) {
  if (it.peers > kMaxPeers) return false;
  if (it.peers == 0) return reduces(schedule) && it.payload.empty();
  if (it.payload_kind == PayloadKind::kTensors)
    return is_valid_mean(schedule.layout(), it.payload, false);
  return reduces(schedule) &&
         (it.payload_kind == PayloadKind::kAggregates ? are_valid_aggregates(schedule, it.payload)
                                                      : are_valid_proposals(schedule, it.payload));
}

bool is_sound(const Schedule& schedule, const Result& it) {
  if (it.attempt.number >= kMaxCount || !has_sound_purpose(schedule, it) ||
      !are_sound(it.purpose, it.values)) {
    return false;
  }
  if (it.purpose == Purpose::kReduce) return are_valid_aggregates(schedule, it.payload);
  return moves_tensors(it.purpose) ? is_valid_mean(schedule.layout(), it.payload, true)
                                   : it.payload.empty();
}

}  // namespace

bool is_finite(const TensorInfo& tensor, const Bytes& values) {
  if (!is_float(tensor.dtype)) return true;
  std::array<double, 1024> buffer{};
  for (std::size_t done = 0; done < tensor.count; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), tensor.count - done));
    to_doubles(tensor.dtype, values.data() + done * size_of(tensor.dtype), piece);
    if (!std::ranges::all_of(piece, [](double value) { return std::isfinite(value); }))
      return false;
  }
  return true;
}

std::optional<std::string> validate(const Schedule& schedule, const Message& message) {
  using MaybeError = std::optional<std::string>;
  const Layout& layout = schedule.layout();
  const auto unless = [](bool sound, const auto&... what) -> MaybeError {
    if (sound) return std::nullopt;
    return cat("sent ", what...);
  };
  return std::visit(
      Overloaded{
          [&](const Members& it) {
            const auto sound = [](const Member& record) { return is_sound(record); };
            return unless(std::ranges::all_of(it.records, sound), "a malformed member list");
          },
          [&](const TensorsRequest& it) {
            const std::size_t bytes = layout.tensors().size() * sizeof(std::uint64_t);
            return unless(it.payload.size() == 1 && it.payload[0].size() == bytes,
                          "malformed checksums");
          },
          [&](const Tensors& it) {
            return unless(is_sound(layout, it), "malformed starting weights");
          },
          [&](const Publication& it) {
            return unless(is_sound(schedule, it), "a malformed round ", it.round);
          },
          [&](const Ready& it) {
            return unless(it.callers >= 1 && it.callers <= kMaxPeers &&
                              it.purpose != Purpose::kAlign && has_sound_purpose(schedule, it) &&
                              are_sound(it.purpose, it.values),
                          "a malformed contribution");
          },
          [&](const Decision& it) {
            return unless(is_sound(schedule, it), "a malformed decision");
          },
          [&](const PartialMean& it) {
            return unless(is_sound(schedule, it), "a malformed partial mean");
          },
          [&](const Result& it) { return unless(is_sound(schedule, it), "a malformed result"); },
          [&](const ResultOffer& it) { return unless(it.count <= kMaxCount, "a malformed tally"); },
          [](const auto& /*plain*/) { return MaybeError(); }},
      message);
}

}  // namespace rumor
