#pragma once

#include <compare>
#include <cstdint>
#include <map>
#include <vector>

#include "topology/graph.h"

// What the peers' samplers tell each other. A *position* counts samples through all epochs of a
// data set, for all peers together: sample i of epoch e is at e * size + i.
namespace rumor {

inline constexpr std::size_t kMaxDataSets = 16;
inline constexpr std::size_t kMaxShareChanges = 8;
/// The weights of one `Shares` add up to this much per peer, before they are rounded.
inline constexpr std::uint64_t kMeanWeight = 32;

/// A peer's position in each data set, by the data set's id.
using SamplerPositions = std::map<std::uint64_t, std::uint64_t>;

/// From one position on, the peers take samples in proportion to these weights.
struct Shares {
  std::uint64_t from = 0;
  std::map<Rank, std::uint64_t> weights{};

  auto operator<=>(const Shares&) const = default;
};

/// How a data set is shared at each position. Before the first change, the topology's peers have
/// equal weights.
struct SharePlan {
  std::uint64_t data_set = 0;  ///< The checksum of its size and seed.
  std::uint64_t version = 0;
  std::vector<Shares> changes{};  ///< In order.

  /// Of two plans for a data set, the greater holds.
  auto operator<=>(const SharePlan&) const = default;
};

/// How far one peer has got in one data set.
struct SamplerReport {
  std::uint64_t data_set = 0;
  Rank peer = 0;
  std::uint64_t version = 0;  ///< The greatest version holds.
  std::uint64_t members = 0;  ///< The checksum of the peers among which it divides the data.
  std::uint64_t position = 0;
  double steps_per_second = 0;  ///< This and the next are 0 until they have been measured.
  double samples_per_step = 0;
};

/// Each peer passes on to its neighbours whatever is new to it.
struct SamplerNews {
  std::vector<SamplerReport> reports{};
  std::vector<SharePlan> plans{};
};

}  // namespace rumor
