#include "algorithms/pairwise/turn_executor.h"

namespace rumor {

TurnOutput TurnExecutor::run(const TurnWork& work) {
  Backend& backend = executor_.backend();
  backend.keep_replicas(work.replicas);
  TurnOutput output;
  for (const OfferPair& pair : work.pairs) pairs_.exchange(pair, output.distances);
  for (const std::size_t reference : work.cleared) backend.clear_replica(reference);
  if (!work.slice) return output;

  const std::uint64_t round = work.slice->round;
  if (work.step) withheld_.before_pass(work.jumps, round, context_.options.staleness);
  RoundResult result =
      backend.offer({.slice = *work.slice,
                     .step = work.step,
                     .jump_limit = withheld_.limit(),
                     .reference = work.reference,
                     .window = window_of_round(context_.layout().flat_size(), round),
                     .encoding = {round_key(context_.options.seed, self_, round), round,
                                  executor_.codec_states()},
                     .rule_states = executor_.rule_states()});
  output.offer = std::move(result.diff);
  output.checksum = result.checksum;
  if (!work.step) return output;
  executor_.roll_back_if(result.non_finite);
  output.jumps = withheld_.after_pass(round, result.has_withheld);
  executor_.end_round(context_.schedule.interval_of(*work.slice));
  return output;
}

void TurnExecutor::load(std::size_t replicas, const std::vector<Reference>& references) {
  Backend& backend = executor_.backend();
  backend.keep_replicas(replicas);
  for (const Reference& it : references) {
    if (it.replica >= replicas) continue;  // Its link has closed meanwhile.
    if (it.values.empty()) {
      backend.copy_published_to(it.replica);
    } else {
      backend.write_replica(it.replica, it.values.as<float>());
    }
  }
}

}  // namespace rumor
