#pragma once

#include <cuda_runtime.h>
#include <rumor/tensor.h>

#include <cstddef>
#include <cstdint>

#include "core/codec/builtin/formulas.h"

// What the kernels take, and the calls that launch them. All pointers are to device memory.
namespace rumor::cuda {

inline constexpr std::uint32_t kThreads = 256;
inline constexpr std::uint32_t kLanes = 8;  ///< The values of one thread.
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
  std::uint32_t item;        ///< The bytes of a value.
  DType dtype;
};

/// On the device, each block of a diff has an aligned slot: this header, then its codes.
struct alignas(32) Slot {
  enum State : std::uint32_t { kAbsent, kPresent, kNonFinite };
  /// The header on the wire; for topk, how many values it keeps.
  std::uint32_t first;
  std::uint32_t second;
  State state;
};

/// The codes of topk on the device, by rising index.
struct Kept {
  std::uint32_t index;
  float value;
};

/// The other kernels need a block to fit a tile.
constexpr bool takes_long_blocks(Kernel::Kind kind) { return kind <= Kernel::kMinMax4; }

/// The work of one thread block: a codec block, or a piece of a long one.
struct Tile {
  std::uint64_t offset;  ///< In its tensor.
  std::uint64_t flat;
  std::uint64_t slot;   ///< In bytes from the start of a diff,
  std::uint64_t codes;  ///< and likewise.
  std::uint64_t block;  ///< Its number in the round.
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

/// A round for the tiles of one codec.
struct Round {
  Kernel kernel{};
  const Tensor* tensors = nullptr;
  Tiles tiles{};
  bool sends = true;         ///< Or else they are only mixed.
  bool keeps_error = false;  ///< Whether x keeps what the codec loses.
  float pull_scale = 1;
  std::uint64_t key = 0;
  const Neighbour* neighbours = nullptr;
  std::uint32_t degree = 0;
  float* published = nullptr;  ///< With null, the tensors are only encoded, and nothing changes.
  std::byte* diff = nullptr;
  /// Two words a block, if any block is longer than a tile. The round then takes two launches.
  std::uint32_t* ranges = nullptr;
};

void launch_round(const Round& round, cudaStream_t stream);

/// Writes what a diff decodes to into a flat copy.
void launch_decode(const Kernel& kernel, Tiles tiles, const std::byte* diff, float* flat,
                   cudaStream_t stream);

struct TileJob {
  enum Job {
    kCapture,        ///< flat = master = x.
    kRestore,        ///< x = master = flat.
    kRead,           ///< flat = x, as the next round would see it.
    kFindNonFinite,  ///< *found = the most of itself and ~tensor, for each tensor that is not
                     ///< finite.
  };
  Job job;
  const Tensor* tensors;
  Tiles tiles;
  float* flat = nullptr;
  std::uint64_t flat_start = 0;  ///< The position of `flat[0]`.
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
/// replica.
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
