#pragma once

#include <rumor/options.h>

#include <cstddef>
#include <cstdint>

#include "core/backend/outer_step.h"

namespace rumor {

/// The outer step for a block that takes a turn every `interval` steps, once a run of that many
/// `peers` has reached `progress`.
///
/// At an interval of 16 or more, this is Nesterov's step with `outer_lr` and `outer_momentum`. A
/// momentum that forgets faster than that would fight the optimizer's own. So a shorter interval
/// spreads one such step over its turns, with the same decay per 16 steps and the same total gain.
OuterStep outer_step(const Options& options, std::size_t interval, std::size_t peers,
                     std::uint64_t progress);

/// One step that does the work of `turns` such steps, of which only the last has any progress.
OuterStep repeated(const OuterStep& step, std::uint64_t turns);

}  // namespace rumor
