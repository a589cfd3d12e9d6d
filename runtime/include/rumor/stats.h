#pragma once

#include <cstdint>
#include <string>

namespace rumor {

/// One peer's totals since it started.
struct Stats {
  std::string kernel;            ///< The SIMD target or the device.
  std::uint64_t parameters = 0;  ///< The values that are gossiped.
  std::uint64_t steps = 0;       ///< Calls of `step()`.
  std::uint64_t rounds = 0;      ///< Steps, and rounds run while waiting in a collective.
  std::uint64_t rollbacks = 0;   ///< Times that NaN or Inf sent the weights back a round.
  /// Payloads and Rumor's framing, on all links. HTTP/2 and TCP headers are not counted.
  std::uint64_t bytes_sent = 0;
  std::uint64_t bytes_received = 0;
  double seconds_computing = 0;  ///< In Rumor's kernels.
  double seconds_waiting = 0;    ///< For neighbours, after the start.
  /// The step that training has reached: `steps`, and those before a checkpoint, and those that the
  /// neighbours took while this peer was away.
  std::uint64_t progress = 0;
  /// Under `allreduce`: times that the peers' weights differed, and were made equal.
  std::uint64_t alignments = 0;
  std::uint64_t interval = 1;  ///< That of the last round, which `auto` may change.
  /// The mean distance from a neighbour's weights, as a share of their size. It is from a sample,
  /// taken every 8 rounds.
  double disagreement = 0;
};

}  // namespace rumor
