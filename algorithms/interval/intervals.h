#pragma once

#include <array>
#include <cstddef>

#include "algorithms/node/engine_context.h"
#include "algorithms/node/messages.h"

// What both kinds of `interval: auto` have in common.
namespace rumor {

/// The intervals that a peer may choose. There are few, since each needs a table of all blocks.
inline constexpr std::array<std::size_t, 24> kIntervals = {
    1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 24, 32, 48, 64, 96, 128, 192, 256, 384, 512, 768, 1024};

/// At a peer's own pace, `interval: auto` chooses no shorter interval than this.
inline constexpr std::size_t kLeastIntervalAtOwnPace = 8;

/// A step is assumed to take this many seconds, until one has been timed.
inline constexpr double kAssumedStepSeconds = 0.5;

/// A smaller payload would pass most links in one burst, so its time says nothing.
inline constexpr std::size_t kLeastTimedBytes = std::size_t{32} << 10;

/// The least of those intervals that is not below `rounds`, or else the greatest.
std::size_t interval_for(double rounds);

/// Sends a Probe on a new link, unless the model is too small for its link to matter.
void send_probe(const EngineContext& context, Rank neighbour, Outbox& outbox);

/// How long all blocks would take to arrive, at the speed of that probe.
double seconds_for_model(const EngineContext& context, const Probe& probe);

}  // namespace rumor
