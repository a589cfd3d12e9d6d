#include "algorithms/node/validation.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "algorithms/allreduce/partial_aggregate.h"
#include "algorithms/collectives/mean_pieces.h"
#include "algorithms/collectives/tree_mean.h"
#include "algorithms/interval/intervals.h"
#include "algorithms/node/bootstrap_tensors.h"
#include "algorithms/sampling/share_plan.h"
#include "core/backend/cpu/loops.h"
#include "core/util/text.h"

namespace rumor {
namespace {

bool is_size(double value) { return value >= 0 && std::isfinite(value); }

bool is_sorted_set(const std::vector<Rank>& ids) {
  return ids.size() < kMaxPeers &&
         std::ranges::adjacent_find(ids, std::greater_equal()) == ids.end();
}

bool is_valid_lineage(const Lineage& it) {
  return std::max({it.progress, it.round, it.collectives}) < kMaxCount;
}

bool are_valid_values(Purpose purpose, const std::vector<double>& values) {
  if (purpose != Purpose::kGather) {
    return values.size() <= 2 * kMaxMeanValues &&
           std::ranges::all_of(values, [](double it) { return std::isfinite(it); });
  }
  std::size_t at = 0;
  while (at + 2 <= values.size()) {
    const double id = values[at];
    const double count = values[at + 1];
    if (!(id >= 0 && id < 0x1p53 && count >= 0 && count <= kMaxGatherValues)) return false;
    at += 2 + static_cast<std::size_t>(count);
  }
  return at == values.size() && at <= kMaxMeanValues;
}

struct Validator {
  static bool is_valid(const Members& members) {
    return std::ranges::all_of(members.records, [](const Member& it) {
      const Standing standing = it.standing.value_or(Standing());
      return is_valid_name(it.name) && it.version > 0 && it.id < (Rank{1} << 52) &&
             std::max({it.version, standing.progress, standing.steps}) < kMaxCount &&
             is_size(standing.seconds) && is_sorted_set(it.links) && is_sorted_set(it.held_links) &&
             is_valid_lineage(it.lineage);
    });
  }

  bool is_valid(const TensorsRequest& it) const {
    if (it.payload.empty()) return !it.founding;
    return it.payload.size() == 1 &&
           it.payload[0].size() == (layout.tensors().size() + 1) * sizeof(std::uint64_t);
  }

  bool is_valid(const Tensors& it) const {
    return it.run != 0 && std::max(it.round, it.progress) < kMaxCount &&
           is_valid_lineage(it.lineage) && are_valid_starting_weights(context, it.payload);
  }

  bool is_valid(const TensorPiece& it) const { return is_valid_tensor_piece(context, it); }

  bool is_choice(std::size_t interval) const {
    return interval == 0 ||
           (schedule.is_adaptive() && std::ranges::binary_search(kIntervals, interval));
  }

  static bool is_valid(const JumpReport& it) {
    return is_size(it.limit) && is_size(it.withheld) && is_size(it.change);
  }

  bool is_valid(const Progress& it) const {
    return std::max({it.own_round, it.round, it.progress}) < kMaxCount && is_valid(it.jumps) &&
           is_choice(it.interval) && it.proposals.size() <= kIntervals.size();
  }

  static bool is_valid(const SnapshotPiece& it) {
    return it.payload.size() == 1 && !it.payload[0].empty() &&
           it.payload[0].size() % sizeof(float) == 0 && cpu::all_finite(it.payload[0].as<float>());
  }

  static bool is_valid(const SamplerNews& news) {
    const auto is_valid_report = [](const SamplerReport& it) {
      constexpr double kMostSpeed = 1e12;
      return std::max(it.version, it.position) < kMaxCount && is_size(it.steps_per_second) &&
             is_size(it.samples_per_step) &&
             std::max(it.steps_per_second, it.samples_per_step) <= kMostSpeed;
    };
    return std::ranges::all_of(news.reports, is_valid_report) &&
           std::ranges::all_of(news.plans, is_valid_plan);
  }

  bool is_valid(const Publication& it) const {
    using Kind = Publication::Kind;
    if (context.rule.sends == UpdateRule::Sends::kNothing ||
        it.kind == (context.rule.keeps_replicas() ? Kind::kWhole : Kind::kDiff) ||
        (it.portion != Portion::kAll && it.kind != Kind::kDiff) ||
        std::max(it.round, it.progress) >= kMaxCount || it.degree >= kMaxPeers ||
        !is_choice(it.vote.interval) || !is_choice(it.vote.proposal) || !is_valid(it.jumps) ||
        (it.is_spread && it.kind != Kind::kSnapshot)) {
      return false;
    }
    if (context.rule.sends == UpdateRule::Sends::kOffers) return is_valid_turn(it);
    if (it.is_encoded()) return schedule.is_valid_diff(it.slice(), it.payload, it.ends, it.portion);
    if (it.kind == Kind::kAverage || it.kind == Kind::kWhole || it.is_spread)
      return it.payload.empty();
    return it.payload.size() == 1 && is_valid_flat(layout, it.payload[0]);
  }

  bool is_valid_turn(const Publication& it) const {
    return it.kind != Publication::Kind::kAverage && it.portion == Portion::kAll && !it.is_spread &&
           it.momentum_share >= 0 && it.momentum_share <= 1 &&
           (it.is_offer ? schedule.is_valid_diff(it.slice(), it.payload, it.ends)
                        : it.payload.empty());
  }

  bool is_valid(Purpose purpose, const CallerState& state) const {
    const std::uint64_t clock = std::max(state.progress, state.round);
    const auto are_sizes = [](const TopTwo& it) { return is_size(it.first) && is_size(it.second); };
    if (!are_sizes(state.changes) || !are_sizes(state.gradients)) return false;
    if (!reduces) return purpose > Purpose::kReduce && clock == 0;
    return clock < kMaxCount && (!state.proposes || purpose == Purpose::kReduce);
  }

  bool is_valid(const Ready& it) const {
    return it.callers >= 1 && it.callers <= kMaxPeers && it.purpose != Purpose::kAlign &&
           is_valid(it.purpose, it.caller_state) && are_valid_values(it.purpose, it.values);
  }

  bool is_valid(const Decision& it) const {
    return moves_tensors(it.purpose) && is_valid(it.purpose, it.caller_state) &&
           (it.payload.empty() || (it.payload_kind() == PayloadKind::kAggregates &&
                                   are_valid_proposals(schedule, it.payload)));
  }

  bool is_valid(const PartialMean& it) const {
    const std::size_t pieces = count_pieces(context, it.payload_kind);
    if (it.peers > kMaxPeers || it.piece >= pieces || (it.is_final && pieces == 1)) return false;
    if (it.peers == 0 && !it.is_final) return it.payload.empty();
    if (it.payload_kind == PayloadKind::kTensors) return is_valid_piece_of_mean(context, it);
    return reduces &&
           (it.payload_kind == PayloadKind::kAggregates
                ? are_valid_aggregates(schedule, it.payload, segments_of_piece(context, it.piece))
                : are_valid_proposals(schedule, it.payload));
  }

  bool is_valid(const Result& it) const {
    if (it.attempt.number >= kMaxCount || !is_valid(it.purpose, it.caller_state) ||
        !are_valid_values(it.purpose, it.values)) {
      return false;
    }
    if (it.purpose == Purpose::kReduce) return are_valid_aggregates(schedule, it.payload);
    return moves_tensors(it.purpose) ? is_valid_mean(layout, it.payload) : it.payload.empty();
  }

  static bool is_valid(const ResultOffer& it) { return it.count <= kMaxCount; }
  static bool is_valid(const Loaded& it) { return it.progress < kMaxCount; }
  static bool is_valid(const Overdue& it) { return is_size(it.seconds); }
  // Any value of the other messages is valid.
  static bool is_valid(const auto& /*message*/) { return true; }

  const EngineContext& context;
  const Schedule& schedule = context.schedule;
  const Layout& layout = context.layout();
  const bool reduces = context.options.registry_entry.reduces_gradients;
};

}  // namespace

std::optional<std::string> validate(const EngineContext& context, const Message& message) {
  // In the order of Message.
  constexpr std::array<std::string_view, std::variant_size_v<Message>> kNames = {
      "member list",
      "halt",
      "leave",
      "list of checksums",
      "set of starting weights",
      "subscription",
      "round",
      "contribution",
      "decision",
      "partial mean",
      "result",
      "offer",
      "fetch",
      "ack",
      "deadline",
      "probe",
      "clock",
      "piece of the starting weights",
      "piece of a snapshot",
      "sampler report",
      "first gradient",
      "notice of a load"};
  if (std::visit([&](const auto& it) { return Validator{context}.is_valid(it); }, message))
    return std::nullopt;
  return cat("sent a malformed ", kNames[message.index()]);
}

bool is_finite(const TensorInfo& tensor, const Bytes& values) {
  if (!is_float(tensor.dtype)) return true;
  const std::size_t count = values.size() / size_of(tensor.dtype);
  std::array<double, 1024> buffer{};
  for (std::size_t done = 0; done < count; done += buffer.size()) {
    const auto piece = std::span(buffer).first(std::min(buffer.size(), count - done));
    to_doubles(tensor.dtype, values.data() + done * size_of(tensor.dtype), piece);
    if (!std::ranges::all_of(piece, [](double it) { return std::isfinite(it); })) return false;
  }
  return true;
}

bool is_valid_flat(const Layout& layout, const Bytes& flat) {
  return flat.size() == layout.flat_size() * sizeof(float) && cpu::all_finite(flat.as<float>());
}

}  // namespace rumor
