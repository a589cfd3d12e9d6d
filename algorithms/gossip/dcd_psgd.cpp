#include "algorithms/gossip/dcd_psgd.h"

#include "algorithms/gossip/exact_diffusion.h"
#include "algorithms/gossip/full_weights.h"
#include "algorithms/gossip/gossip_rounds.h"

namespace rumor {
namespace {

UpdateRule make_low_precision_rule(const RuleContext& run) {
  UpdateRule rule = run.options.keeps_remainder() ? UpdateRule() : dcd_psgd_rule();
  if (run.graph.is_time_varying()) rule = full_weights_rule();
  if (run.options.skew_correction) add_exact_diffusion(rule, run.graph);
  return rule;
}

}  // namespace

UpdateRule dcd_psgd_rule() { return {.after_send = {{kLive, kPublished}}}; }

Algorithm low_precision_algorithm() {
  return {.name = "low_precision",
          .make_protocol = make_gossip_rounds,
          .make_rule = make_low_precision_rule,
          .codec_use = CodecUse::kDropError,
          .options = {"interval", "staleness", "skew_correction", "gamma=1", "average_codec",
                      "remainder"},
          .resolve_options = resolve_exact_diffusion_options};
}

}  // namespace rumor
