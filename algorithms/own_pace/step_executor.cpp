#include "algorithms/own_pace/step_executor.h"

#include <algorithm>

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

}  // namespace

StepOutput StepExecutor::run(const StepWork& work) {
  executor_.backend().keep_replicas(work.replicas);
  StepOutput output;
  for (const OfferPair& pair : work.answered) pairs_.exchange(pair, output.distances);
  if (!work.passes.empty()) run_passes(work, output);
  for (const Reply& it : work.replies) reply(it, output);
  return output;
}

// The jump guard counts this peer's own steps, since only time between steps brings it answers.
void StepExecutor::run_passes(const StepWork& work, StepOutput& output) {
  withheld_.before_pass(work.jumps, ++steps_, work.lag);
  bool has_withheld = false;
  for (SlicePass pass : work.passes) {
    const RoundResult result = run_pass(pass);
    if (pass.offer) output.offers.push_back(std::move(*pass.offer));
    if (!pass.step) continue;
    executor_.roll_back_if(result.non_finite);
    executor_.end_round(context_.schedule.interval_of(pass.slice));
    has_withheld = has_withheld || result.has_withheld;
  }
  output.jumps = withheld_.after_pass(steps_, has_withheld);
}

RoundResult StepExecutor::run_pass(SlicePass& pass) {
  Backend& backend = executor_.backend();
  std::optional<Outgoing>& offer = pass.offer;
  if (offer && offer->clears_reference) backend.clear_replica(offer->reference);
  RoundResult result =
      backend.offer({.slice = pass.slice,
                     .step = pass.step,
                     .jump_limit = withheld_.limit(),
                     .reference = offer ? std::optional(offer->reference) : std::nullopt,
                     .window = window_in(context_.schedule, pass.slice),
                     .encoding = {round_key(context_.options.seed, self_, ++passes_),
                                  pass.slice.round, executor_.codec_states()},
                     .rule_states = executor_.rule_states()});
  if (offer) {
    offer->message.payload = std::move(result.diff);
    offer->message.checksum = result.checksum;
  }
  return result;
}

void StepExecutor::reply(const Reply& reply, StepOutput& output) {
  Outgoing& answer = output.answers.emplace_back(reply.answer);
  if (!answer.message.is_offer) return;
  SlicePass pass = {.slice = reply.offer.slice(), .offer = answer};
  run_pass(pass);
  if (pass.offer->message.checksum != reply.offer.checksum) {
    answer.message.is_offer = false;
    answer.message.degree = 0;
    return output.mismatched.push_back(answer.neighbour);
  }
  answer = std::move(*pass.offer);
  pairs_.exchange({answer.neighbour, answer.reference, answer.message.payload, reply.offer,
                   reply.weight, answer.message.momentum_share},
                  output.distances);
}

}  // namespace rumor
