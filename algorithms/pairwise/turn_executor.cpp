#include "algorithms/pairwise/turn_executor.h"

namespace rumor {

TurnOutput TurnExecutor::run(const TurnWork& work) {
  for (const OfferPair& pair : work.pairs) pairs_.exchange(pair);
  for (const std::size_t reference : work.cleared) executor_.backend().clear_replica(reference);
  const QueuedResult result = work.slice ? queue_offer(work) : std::make_shared<RoundResult>();
  executor_.settle(work.step_end);

  TurnOutput output = {std::move(result->diff), result->checksum, {}, pairs_.measure_distances()};
  if (!work.slice || !work.step) return output;
  executor_.roll_back_if(result->non_finite);
  output.jumps = withheld_.after_pass(work.slice->round, result->has_withheld);
  executor_.end_round(context_.schedule.interval_of(*work.slice));
  return output;
}

QueuedResult TurnExecutor::queue_offer(const TurnWork& work) {
  const std::uint64_t round = work.slice->round;
  if (work.step) withheld_.before_pass(work.jumps, round, context_.options.staleness);
  return executor_.backend().queue_offer(
      {.slice = *work.slice,
       .step = work.step,
       .jump_limit = withheld_.limit(),
       .reference = work.reference,
       .window = window_of_round(context_.layout().flat_size(), round),
       .encoding = {round_key(context_.options.seed, self_, round), round,
                    executor_.codec_states()},
       .rule_states = executor_.rule_states()});
}

void TurnExecutor::load(const std::vector<Reference>& references) {
  Backend& backend = executor_.backend();
  for (const Reference& it : references) {
    if (it.replica >= executor_.replicas()) continue;  // Its link has closed meanwhile.
    if (it.values.empty()) {
      backend.copy_published_to(it.replica);
    } else {
      backend.write_replica(it.replica, it.values.as<float>());
    }
  }
}

}  // namespace rumor
