#include "algorithms/own_pace/step_executor.h"

#include <algorithm>

#include "core/backend/window_checksum.h"

namespace rumor {
namespace {

// The two ends' references agree only on the slices that are not in flight. So the checksum covers
// one block of the slice itself, and another one in each turn.
Window window_in(const Schedule& schedule, Slice slice) {
  const std::span<const Segment> segments = schedule.segments(slice);
  if (segments.empty()) return {};
  const std::uint64_t turn = slice.round / schedule.interval_of(slice);
  const std::vector<Block>& blocks = segments[turn % segments.size()].blocks;
  const Block& block = blocks[turn / segments.size() % blocks.size()];
  return {block.flat, window_of_round(block.count, 0).count};
}

Outgoing with_offer(Outgoing outgoing, const RoundResult& result) {
  outgoing.message.payload = result.diff;
  outgoing.message.checksum = result.checksum;
  return outgoing;
}

}  // namespace

// A back end on a device queues the passes. Reading anything from it would wait for them, so all
// checks come before the first pass, and all results after the last.
StepOutput StepExecutor::run(const StepWork& work) {
  std::vector<bool> accepted;
  accepted.reserve(work.replies.size());
  for (const Reply& it : work.replies)
    accepted.push_back(it.answer.message.is_offer && has_same_reference(it));

  for (const OfferPair& pair : work.answered) pairs_.exchange(pair);
  // The jump guard counts this peer's own steps, since only time between steps brings it answers.
  if (!work.passes.empty()) withheld_.before_pass(work.jumps, ++steps_, work.lag);
  std::vector<QueuedResult> passes;
  for (const auto& [slice, step, offer] : work.passes) {
    if (offer && offer->clears_reference) executor_.backend().clear_replica(offer->reference);
    passes.push_back(
        queue_pass(slice, step, offer ? std::optional(offer->reference) : std::nullopt));
  }
  std::vector<QueuedResult> replies(work.replies.size());
  for (std::size_t i = 0; i < replies.size(); ++i) {
    if (accepted[i]) replies[i] = queue_reply(work.replies[i]);
  }
  executor_.settle(work.step_end);

  StepOutput output = {.distances = pairs_.measure_distances()};
  if (!passes.empty()) end_passes(work, passes, output);
  for (std::size_t i = 0; i < replies.size(); ++i) {
    Outgoing& answer = output.answers.emplace_back(work.replies[i].answer);
    if (accepted[i]) {
      answer = with_offer(answer, *replies[i]);
    } else if (std::exchange(answer.message.is_offer, false)) {
      answer.message.degree = 0;
      output.mismatched.push_back(answer.neighbour);
    }
  }
  return output;
}

// A leader has only one offer of each slice in flight, so no other work of this step changes the
// values that are checked here.
bool StepExecutor::has_same_reference(const Reply& reply) {
  Backend& backend = executor_.backend();
  if (reply.answer.clears_reference) backend.clear_replica(reply.pair.reference);
  const Window window = window_in(context_.schedule, reply.pair.theirs.slice());
  std::vector<float> values(window.count);
  backend.read_replica(reply.pair.reference, values, window.offset);
  return window_checksum(values) == reply.pair.theirs.checksum;
}

QueuedResult StepExecutor::queue_pass(Slice slice, const std::optional<OuterStep>& step,
                                      std::optional<std::size_t> reference) {
  return executor_.backend().queue_offer(
      {.slice = slice,
       .step = step,
       .jump_limit = withheld_.limit(),
       .reference = reference,
       .window = window_in(context_.schedule, slice),
       .encoding = {round_key(context_.options.seed, self_, ++passes_), slice.round,
                    executor_.codec_states()},
       .rule_states = executor_.rule_states()});
}

QueuedResult StepExecutor::queue_reply(const Reply& reply) {
  QueuedResult ours = queue_pass(reply.pair.theirs.slice(), std::nullopt, reply.pair.reference);
  pairs_.exchange(reply.pair, ours->diff);
  return ours;
}

void StepExecutor::end_passes(const StepWork& work, std::span<const QueuedResult> results,
                              StepOutput& output) {
  std::optional<std::size_t> non_finite;
  bool has_withheld = false;
  for (std::size_t i = 0; i < results.size(); ++i) {
    const RoundResult& result = *results[i];
    if (const auto& offer = work.passes[i].offer)
      output.offers.push_back(with_offer(*offer, result));
    if (!non_finite) non_finite = result.non_finite;
    has_withheld = has_withheld || result.has_withheld;
  }
  executor_.roll_back_if(non_finite);
  for (const SlicePass& pass : work.passes) {
    if (pass.step) executor_.end_round(context_.schedule.interval_of(pass.slice));
  }
  output.jumps = withheld_.after_pass(steps_, has_withheld);
}

}  // namespace rumor
