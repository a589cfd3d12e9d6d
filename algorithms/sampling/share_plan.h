#pragma once

#include <optional>
#include <span>

#include "algorithms/sampling/deal.h"

namespace rumor {

/// Whether the plan is within the limits of sampler_news.h, and in order.
[[nodiscard]] bool is_valid_plan(const SharePlan& plan);

/// Returns a plan that sizes the shares by speed, if the present one is too far from that.
/// `reports` has a recent report of each member. The change lies so far ahead of all peers that
/// none will reach it within `notice` seconds.
///
/// A peer that has fallen behind gets a little less, so that all reach the end of an epoch
/// together.
std::optional<SharePlan> rebalance(const SharePlan& plan, const Deal& deal,
                                   std::span<const SamplerReport> reports, double notice);

}  // namespace rumor
