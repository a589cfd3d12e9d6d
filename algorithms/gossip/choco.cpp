#include "algorithms/gossip/choco.h"

#include <fmt/format.h>

#include "algorithms/gossip/gossip_rounds.h"

namespace rumor {
namespace {

UpdateRule make_choco_rule(const RuleContext& run) {
  const ValidatedOptions& options = run.options;
  UpdateRule rule;
  for (const Codec& codec : options.compression.codecs()) {
    const double gamma = options.gamma > 0 ? options.gamma : codec.traits().gamma;
    rule.pull_scales.push_back(static_cast<float>(gamma));
  }
  rule.divergence_advice = fmt::format(
      "choco is likely to diverge. Lower gamma (now {:.2}) or the learning rate, or choose a finer "
      "codec.",
      rule.pull_scales[0]);
  return rule;
}

}  // namespace

Algorithm choco_algorithm() {
  return {.name = "choco",
          .make_protocol = make_gossip_rounds,
          .make_rule = make_choco_rule,
          .codec_use = CodecUse::kKeepError,
          .options = {"interval", "staleness", "gamma", "average_codec"}};
}

}  // namespace rumor
