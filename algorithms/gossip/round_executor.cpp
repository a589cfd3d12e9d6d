#include "algorithms/gossip/round_executor.h"

#include <algorithm>

namespace rumor {
namespace {

constexpr std::uint64_t kMixesPerSample = 8;

}  // namespace

RoundOutput RoundExecutor::run(const RoundWork& work) {
  RoundOutput output;
  const std::vector<MixInput> inputs = prepare_inputs(work, output);
  run_stale_mixes(work, output);
  const bool reads_live = work.publish && !work.is_idle;
  if (reads_live)
    withheld_.before_pass(work.jumps, work.publish->round, context_.options.staleness);
  if (reads_live && work.snapshot) {
    executor_.roll_back_if_non_finite();
    backend_.capture();
  }
  const RoundPlan plan = make_plan(work, inputs);
  // Replicas are up to date only after the pass. Whole weights must be compared with p before it.
  if (!context_.rule.keeps_replicas()) measure_distances(work, plan, output);
  RoundResult result = run_plan(plan, work.step_end);
  if (context_.rule.keeps_replicas()) measure_distances(work, plan, output);
  for (std::size_t i = 0; i < result.replica_checksums.size(); ++i) {
    const RoundInput& input = work.inputs[i];
    if (inputs[i].diff != nullptr && result.replica_checksums[i] != input.backlog.back().checksum) {
      output.mismatched.push_back(input.neighbour);
    }
  }
  if (!work.publish) return output;

  if (reads_live) {
    executor_.roll_back_if(result.non_finite);
    output.jumps = withheld_.after_pass(work.publish->round, result.has_withheld);
    executor_.end_round(context_.schedule.interval_of(*work.publish));
  }
  if (!work.alone) output.payload = make_payload(work, std::move(result.diff));
  output.checksum = result.checksum;
  return output;
}

Payload RoundExecutor::make_payload(const RoundWork& work, Payload diff) {
  if (work.snapshot) return {executor_.read_published()};
  if (!work.is_idle) return diff;
  Payload no_blocks;
  for (const Segment& segment : context_.schedule.segments(*work.publish))
    no_blocks.push_back(to_bytes(std::string(presence_bytes(segment.blocks.size()), '\0')));
  return no_blocks;
}

Payload RoundExecutor::predict_diff(const RoundWork& work) {
  if (!context_.schedule.can_fuse(work.mix, *work.publish)) return {};
  std::size_t parts = context_.schedule.segments(*work.publish).size();
  std::vector<MixInput> inputs;
  for (const RoundInput& input : work.inputs) {
    const Publication& diff = input.backlog[0];
    parts = std::min(parts, diff.parts());
    inputs.push_back({input.replica, input.weight, &diff.payload, &diff.ends});
  }
  return backend_.predict_diff(make_plan(work, inputs), parts);
}

RoundOutput RoundExecutor::read_replica(const RoundInput& input) {
  if (!catch_up(input.replica, input.backlog)) return {.mismatched = {input.neighbour}};
  const Bytes flat(context_.layout().flat_size() * sizeof(float));
  backend_.read_replica(input.replica, flat.as<float>(), 0);
  return {{flat}};
}

std::vector<MixInput> RoundExecutor::prepare_inputs(const RoundWork& work, RoundOutput& output) {
  std::vector<MixInput> inputs;
  for (const RoundInput& input : work.inputs) {
    MixInput& mixed = inputs.emplace_back(MixInput{input.replica, input.weight});
    const std::span<const Publication> backlog = input.backlog;
    if (!backlog.empty() && backlog[0].kind == Publication::Kind::kSnapshot)
      withheld_.allow_snapshot(backlog[0].payload[0]);
    // The pass decodes this round's payload as it mixes. Anything older is applied first.
    const bool decodes_last = context_.options.staleness == 0 && !backlog.empty() &&
                              backlog.back().is_encoded() && backlog.back().slice() == work.mix;
    if (!context_.rule.keeps_replicas()) {
      if (!decodes_last) mixed.flat = backlog.back().payload[0].as<float>().data();
    } else if (!catch_up(input.replica, backlog.first(backlog.size() - (decodes_last ? 1 : 0)))) {
      output.mismatched.push_back(input.neighbour);
      mixed.weight = 0;
      continue;
    }
    if (!decodes_last) continue;
    mixed.diff = &backlog.back().payload;
    mixed.ends = &backlog.back().ends;
  }
  return inputs;
}

RoundPlan RoundExecutor::make_plan(const RoundWork& work, std::span<const MixInput> inputs) const {
  // Under staleness, `run_stale_mixes` has done the mixing.
  const auto mix =
      inputs.empty() || context_.options.staleness > 0 ? std::nullopt : std::optional(work.mix);
  const std::uint64_t round = work.publish.value_or(0).round;
  return {
      .mix = mix,
      .inputs = inputs,
      .publish = work.snapshot || work.is_idle ? std::nullopt : work.publish,
      .published_window = checksum_window(work.publish),
      .replica_window = checksum_window(mix),
      .encoding = {round_key(context_.options.seed, self_, round), round, executor_.codec_states()},
      .rule_states = executor_.rule_states(),
      .pulls = work.pulls,
      .jump_limit = withheld_.limit()};
}

// The pull toward our own offer has a negative weight, so p cancels out of the sum.
void RoundExecutor::run_stale_mixes(const RoundWork& work, const RoundOutput& output) {
  // Links whose slices have the same blocks share a pass.
  std::vector<std::pair<Slice, std::vector<MixInput>>> passes;
  for (const StaleMix& mix : work.stale_mixes) {
    const Rank owner = std::ranges::find(work.inputs, mix.theirs, &RoundInput::replica)->neighbour;
    if (std::ranges::count(output.mismatched, owner) > 0) continue;
    auto pass = std::ranges::find_if(passes, [&](const auto& it) {
      return context_.schedule.segments(it.first).data() ==
             context_.schedule.segments(mix.slice).data();
    });
    if (pass == passes.end()) pass = passes.insert(pass, {mix.slice, {}});
    pass->second.push_back({mix.theirs, mix.weight});
    if (mix.ours) pass->second.push_back({*mix.ours, -mix.weight});
  }
  for (const auto& [slice, inputs] : passes)
    backend_.queue_run({.mix = slice, .inputs = inputs, .rule_states = executor_.rule_states()});
  for (const std::size_t replica : work.offer_copies) backend_.copy_published_to(replica);
}

// Takes two passes if the mixed and the published blocks overlap only in part.
RoundResult RoundExecutor::run_plan(RoundPlan plan, const std::optional<Clock>& step_end) {
  QueuedResult mixed;
  if (plan.mix && plan.publish && !context_.schedule.can_fuse(*plan.mix, *plan.publish)) {
    RoundPlan mix_only = plan;
    mix_only.publish.reset();
    mixed = backend_.queue_run(mix_only);
    plan.mix.reset();
    plan.inputs = {};
  }
  const QueuedResult result = backend_.queue_run(plan);
  executor_.settle(step_end);
  if (mixed) result->replica_checksums = std::move(mixed->replica_checksums);
  return std::move(*result);
}

// Returns whether the replica passed the checksum of each diff.
bool RoundExecutor::catch_up(std::size_t replica, std::span<const Publication> backlog) {
  return std::ranges::all_of(backlog, [&](const Publication& sent) {
    if (sent.kind != Publication::Kind::kDiff) {
      backend_.write_replica(replica, sent.payload[0].as<float>());
      return true;
    }
    const MixInput input = {replica, 0, &sent.payload, &sent.ends};
    const RoundPlan plan = {.mix = sent.slice(),
                            .inputs = {&input, 1},
                            .replica_window = checksum_window(sent.round),
                            .pulls = false};
    return backend_.run(plan).replica_checksums[0] == sent.checksum;
  });
}

Window RoundExecutor::checksum_window(std::optional<Slice> slice) const {
  return slice ? window_of_round(context_.layout().flat_size(), slice->round) : Window();
}

void RoundExecutor::measure_distances(const RoundWork& work, const RoundPlan& plan,
                                      RoundOutput& output) {
  if (plan.inputs.empty()) return;
  const Schedule& schedule = context_.schedule;
  const bool has_replicas = context_.rule.keeps_replicas();
  // On a time-varying graph, a fixed stride could meet the same neighbour every time.
  const std::uint64_t due = has_replicas ? 0 : mixes_ / kMixesPerSample % kMixesPerSample;
  ++mixes_;
  if (mixes_ > 1 && mixes_ % kMixesPerSample != due) return;
  const ConsensusDistance sample = has_replicas
                                       ? distance_to_replicas(schedule, backend_, plan.inputs)
                                       : distance_to_sent_weights(schedule, backend_, plan);
  for (std::size_t i = 0; i < work.inputs.size(); ++i)
    output.distances[work.inputs[i].neighbour] = sample.relative(i);
  const std::string& advice = context_.rule.divergence_advice;
  if (!advice.empty() && mixes_ % (kMixesPerSample * schedule.interval()) == 0) {
    if (auto warning = divergence_.check(sample, advice)) executor_.warn(std::move(*warning));
  }
}

}  // namespace rumor
