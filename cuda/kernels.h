#pragma once

#include <cuda_runtime.h>
#include <rumor/tensor.h>

#include <cmath>
#include <cstddef>
#include <cstdint>

#include "core/backend/outer_step.h"
#include "core/codec/builtin/formulas.h"

// What the kernels take, and the calls that launch them. All pointers are to device memory or
// pinned memory.
namespace rumor::cuda {

inline constexpr std::uint32_t kThreads = 256;
inline constexpr std::uint32_t kLanes = 8;  ///< The number of values per thread.
inline constexpr std::uint32_t kTileValues = kThreads * kLanes;

struct Axis {
  std::int64_t size;
  std::int64_t stride;  ///< In bytes.
};

struct Tensor {
  std::byte* data;
  float* master;             ///< Null unless it is a 16-bit weight.
  const Axis* axes;          ///< Innermost first.
  std::uint32_t axis_count;  ///< 0 if the values lie in logical order with no gaps.
  std::uint32_t item;        ///< The bytes per value.
  DType dtype;
};

/// On the device, each block of a diff has an aligned slot: this header, then its codes.
struct alignas(32) Slot {
  enum State : std::uint32_t { kAbsent, kPresent, kNonFinite, kWithheld };
  /// `first` and `second` are the block's header on the wire. For topk, `first` counts the kept
  /// values.
  std::uint32_t first;
  std::uint32_t second;
  State state;
};

/// One code of topk on the device. The codes are sorted by index.
struct Kept {
  std::uint32_t index;
  float value;
};

/// Whether the kernel takes blocks longer than a tile.
constexpr bool takes_long_blocks(Kernel::Kind kind) { return kind <= Kernel::kMinMax3; }

/// The work of one thread block: a codec block, or a piece of a long one.
struct Tile {
  std::uint64_t offset;  ///< Where it starts in its tensor.
  std::uint64_t flat;
  std::uint64_t slot;   ///< Where its block's slot is, in bytes from the start of a diff.
  std::uint64_t codes;  ///< Where its codes are, likewise.
  std::uint64_t block;  ///< Its block's number in the round.
  std::uint32_t tensor;
  std::uint32_t count;
};

struct Tiles {
  const Tile* data = nullptr;
  std::size_t count = 0;
};

struct Neighbour {
  float* replica;
  const std::byte* diff;  ///< Null if the replica is up to date.
  float weight;
};

/// The arguments of a round, for the tiles of one codec.
struct Round {
  Kernel kernel{};
  const Tensor* tensors = nullptr;
  Tiles tiles{};
  bool sends = true;         ///< If false, the tiles are only mixed.
  bool keeps_error = false;  ///< Whether x keeps what the codec loses.
  float pull_scale = 1;
  float jump_limit = INFINITY;  ///< As in RoundPlan.
  std::uint64_t key = 0;
  const Neighbour* neighbours = nullptr;
  std::uint32_t degree = 0;
  float* published = nullptr;
  std::byte* diff = nullptr;
  /// Two words per block, if any block is longer than a tile. The round then takes two launches.
  std::uint32_t* ranges = nullptr;
};

void launch_round(const Round& round, cudaStream_t stream);

/// What both passes of pairwise gossip work on. They take the codecs that take long blocks, but
/// each block must fit a tile.
struct TurnArrays {
  Kernel kernel{};
  const Tensor* tensors = nullptr;
  Tiles tiles{};
  float* published = nullptr;
  float* momentum = nullptr;
  float* reference = nullptr;  ///< Null without a partner.
};

/// What an offer has found in the blocks that took no step. It starts as zeros.
struct OfferFindings {
  std::uint32_t non_finite;  ///< The greatest ~tensor of a block that is not finite.
  std::uint32_t has_withheld;
};

/// As OfferPlan.
struct Offer {
  TurnArrays arrays;
  bool steps;
  OuterStep step;
  float jump_limit;
  std::byte* diff;
  OfferFindings* findings;
};

void launch_offer(const Offer& offer, cudaStream_t stream);

/// As ExchangePlan.
struct Exchange {
  TurnArrays arrays;
  const Neighbour* offers;  ///< This peer's, then its partner's.
  float weight;
  float momentum_share;
};

void launch_exchange(const Exchange& exchange, cudaStream_t stream);

struct TileJob {
  enum Job {
    kCapture,        ///< flat = master = x.
    kRestore,        ///< x = master = flat.
    kRead,           ///< flat = x, as the next round would see it.
    kFindNonFinite,  ///< Raises *found to ~tensor for each tensor that is not finite.
  };
  Job job;
  const Tensor* tensors;
  Tiles tiles;
  float* flat = nullptr;
  std::uint64_t flat_start = 0;  ///< The position of `flat[0]` in a whole flat copy.
  std::uint32_t* found = nullptr;
};

void launch_tile_job(const TileJob& job, cudaStream_t stream);

/// Copies `count` values from `offset` on, between a tensor and packed memory.
struct Gather {
  const Tensor* tensor;
  std::uint64_t offset;
  std::uint64_t count;
  std::byte* packed;
  bool to_tensor;
};

void launch_gather(const Gather& gather, cudaStream_t stream);

/// sums[0] is the checksum of a window of `published`, and sums[1 + j] that of neighbour j's
/// replica. The sums must start as zeros.
struct ChecksumJob {
  const float* published;
  std::uint64_t published_count;
  const Neighbour* neighbours;
  std::uint32_t degree;
  std::uint64_t replica_offset;
  std::uint64_t replica_count;
  unsigned long long* sums;
};

void launch_checksums(const ChecksumJob& checksum, cudaStream_t stream);

}  // namespace rumor::cuda
