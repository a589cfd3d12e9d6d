#pragma once

#include <cstdint>
#include <string>

namespace rumor {

/// One peer's totals since it started.
struct Stats {
  std::string kernel;            ///< The SIMD target or the device.
  std::uint64_t parameters = 0;  ///< The number of values that are gossiped.
  std::uint64_t steps = 0;       ///< Calls of `step()`.
  std::uint64_t rounds = 0;      ///< The steps, plus the rounds run while waiting in a collective.
  /// How often NaN, Inf or a jump set the weights back to the last published ones.
  std::uint64_t rollbacks = 0;
  /// Payloads and Rumor's framing, on all links. HTTP/2 and TCP headers are not counted.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  double seconds_computing = 0;  ///< Time in Rumor's kernels.
  double seconds_waiting = 0;    ///< Time spent waiting for neighbours, after the start.
  /// The step that training has reached. It counts `steps`, the steps before a restored checkpoint,
  /// and those that the neighbours took while this peer was away.
  std::uint64_t progress = 0;
  /// Under `allreduce`: how often the peers' weights differed, and were made equal.
  std::uint64_t alignments = 0;
  std::uint64_t interval = 1;  ///< The interval of the last round, which `auto` may change.
  /// The mean distance from a neighbour's weights, relative to the size of this peer's. It is
  /// measured on a sample, every 8 rounds.
  double disagreement = 0;
  std::uint64_t jumps = 0;  ///< How many of the rollbacks followed a jump of the weights.
  /// How often this peer gave up its weights and its step, and took the other peers'.
  std::uint64_t adoptions = 0;
};

}  // namespace rumor
