#include "algorithms/pairwise/pairwise.h"

#include <rumor/error.h>

#include "algorithms/own_pace/own_pace.h"
#include "algorithms/pairwise/pairwise_turns.h"
#include "core/util/text.h"

namespace rumor {
namespace {

std::unique_ptr<SyncProtocol> make_pairwise_protocol(Services& services) {
  if (services.context.options.pace == "own") return std::make_unique<OwnPace>(services);
  return std::make_unique<PairwiseTurns>(services);
}

UpdateRule make_pairwise_rule(const RuleContext& /*run*/) {
  return {.sends = UpdateRule::Sends::kOffers,
          .states = {{.name = "outer_momentum", .given_to_joiners = true}}};
}

void check_pace(Options& options) {
  if (options.pace != "own" || (options.staleness == 0 && options.overlap)) return;
  throw InvalidArgument(cat(options.overlap ? "staleness" : "overlap",
                            " says how long a step waits, but with pace=own no step waits. Leave "
                            "it out, or set pace to lockstep."));
}

}  // namespace

Algorithm pairwise_algorithm() {
  return {
      .name = "pairwise",
      .make_protocol = make_pairwise_protocol,
      .make_rule = make_pairwise_rule,
      .codec_use = CodecUse::kPairs,
      .options = {"interval", "staleness", "outer_lr", "outer_momentum", "pace", "average_codec"},
      .resolve_options = check_pace,
      .has_one_partner = true};
}

}  // namespace rumor
