#include "algorithms/pairwise/pairwise.h"

#include "algorithms/pairwise/pairwise_turns.h"

namespace rumor {
namespace {

std::unique_ptr<SyncProtocol> make_pairwise_turns(Services& services) {
  return std::make_unique<PairwiseTurns>(services);
}

UpdateRule make_pairwise_rule(const RuleContext& /*run*/) {
  return {.sends = UpdateRule::Sends::kOffers,
          .states = {{.name = "outer_momentum", .given_to_joiners = true}}};
}

}  // namespace

Algorithm pairwise_algorithm() {
  return {.name = "pairwise",
          .make_protocol = make_pairwise_turns,
          .make_rule = make_pairwise_rule,
          .codec_use = CodecUse::kPairs,
          .options = {"interval", "staleness", "outer_lr", "outer_momentum", "pace",
                      "average_codec"},
          .has_one_partner = true};
}

}  // namespace rumor
