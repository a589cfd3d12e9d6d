#include "algorithms/gossip/exact_diffusion.h"

#include <rumor/error.h>

#include <algorithm>

namespace rumor {
namespace {

// The leak lets the correction follow a falling learning rate, and forget a peer that is lost.
constexpr float kLeak = 0.99F;

// If no peer gives away more than s of its weight, gains up to 2 * (1 - s) / s are stable. Half of
// that leaves room for the links that overlay repair adds. The one-peer graph is stable up to about
// 2 / period.
double stable_gain(const Graph& graph) {
  if (graph.is_time_varying()) {
    return 1 / static_cast<double>(std::max<std::size_t>(graph.period(), 4));
  }
  double most = 2.0 / 3;
  for (Rank rank = 0; rank < graph.size(); ++rank) {
    double shared = 0;
    for (const Rank other : graph.neighbours(rank)) shared += graph.weight(rank, other);
    most = std::max(most, shared);
  }
  return (1 - most) / most;
}

}  // namespace

void add_exact_diffusion(UpdateRule& rule, const Graph& graph) {
  if (graph.rotation == Rotation::kShiftOne) {
    throw InvalidArgument(
        "the graph shift_one diverges with skew_correction. Use one_peer_exponential.");
  }
  const auto gain = static_cast<float>(stable_gain(graph));
  if (gain < 0.001F) {
    throw InvalidArgument("skew_correction needs every peer to keep some weight for itself.");
  }
  const Operand correction = rule.add_state({"skew_correction"});
  rule.before_send.push_back({kLive, kLive, kLeak * correction});
  rule.mix.push_back({correction, kLeak * correction, gain * kPull});
}

void resolve_exact_diffusion_options(Options& options) {
  if (!options.skew_correction) return;
  if (options.staleness > 0) throw InvalidArgument("skew_correction needs staleness to be 0.");
  options.overlap = false;
}

}  // namespace rumor
