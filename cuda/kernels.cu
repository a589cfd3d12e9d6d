// The tests also compile this file as plain C++, against an emulated CUDA runtime. So it launches
// kernels by function call, and uses only barriers, shuffles and integer atomics to communicate.

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/backend/window_checksum.h"
#include "cuda/coders.cuh"
#include "cuda/device.h"

namespace rumor::cuda {
namespace {

// With more tiles per multiprocessor, each thread has too few registers, and they spill.
constexpr int kResidentTiles = 3;

// A block that is longer than a tile is measured in one launch, and emitted in a second.
enum class Stage { kWhole, kMeasure, kEmit };

// Maps a float to an integer key above 0 that sorts the same way. An integer atomic can then find a
// maximum.
__device__ std::uint32_t key_of(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

__device__ float value_of(std::uint32_t key) {
  return std::bit_cast<float>(key >> 31 != 0 ? key & 0x7fffffff : ~key);
}

__device__ bool is_finite(float value) { return fabsf(value) <= FLT_MAX; }

// Returns whether the block was present, and so changed `target`.
template <Kernel::Kind Kind>
__device__ __forceinline__ bool add_diff(const Coding& coding, const std::byte* diff,
                                         const Tile& tile, Floats& target) {
  const Slot& slot = *global(reinterpret_cast<const Slot*>(diff + tile.slot));
  if (slot.state != Slot::kPresent || coding.place.count == 0) return false;
  const Floats change = Coder<Kind>::read(coding, slot, diff + tile.codes);
  RUMOR_FOR_LANES(i) target.at[i] += change.at[i];
  return true;
}

// Updates the replicas, and returns the sum of pull_scale * weight * (replica - p).
template <Kernel::Kind Kind>
__device__ __forceinline__ Floats pull(const Round& round, const Coding& coding, const Tile& tile,
                                       const Floats& p) {
  const Place& place = coding.place;
  Floats sum;
  for (std::uint32_t j = 0; j < round.degree; ++j) {
    const Neighbour neighbour = round.neighbours[j];
    Floats replica = load(neighbour.replica + place.flat, place.count);
    if (neighbour.diff != nullptr && add_diff<Kind>(coding, neighbour.diff, tile, replica)) {
      store(neighbour.replica + place.flat, place.count, replica);
    }
    const float weight = round.pull_scale * neighbour.weight;
    RUMOR_FOR_LANES(i) sum.at[i] += weight * (replica.at[i] - p.at[i]);
  }
  return sum;
}

// Writes the block's slot, and adds to `p` what the neighbours will decode from it.
template <Kernel::Kind Kind>
__device__ __forceinline__ void emit(const Round& round, const Coding& coding, const Tile& tile,
                                     Range range, const Floats& diff, Floats& p) {
  Slot slot = {0, 0, range.is_zero() ? Slot::kAbsent : Slot::kPresent};
  if (range.passes(round.jump_limit)) slot.state = Slot::kWithheld;
  if (!is_finite(range.most)) slot.state = Slot::kNonFinite;
  if (slot.state == Slot::kPresent) {
    const Floats sent = Coder<Kind>::write(
        coding, {diff, range, block_key(round.key, tile.flat), slot, round.diff + tile.codes});
    RUMOR_FOR_LANES(i) p.at[i] += sent.at[i];
  }
  if (threadIdx.x == 0 && tile.codes == tile.slot + sizeof(Slot)) {
    *reinterpret_cast<Slot*>(round.diff + tile.slot) = slot;
  }
}

// Runs the whole round for one tile. An infinite `range.most` marks a block that is not finite.
template <Kernel::Kind Kind, Stage Part>
__global__ void __launch_bounds__(kThreads, takes_long_blocks(Kind) ? kResidentTiles : 2)
    round_kernel(const Round round) {
  const Tile& tile = round.tiles.data[blockIdx.x];
  const Tensor& tensor = round.tensors[tile.tensor];
  const Place place(tile);
  const Coding coding = {round.kernel, place, tile.count};

  Floats x = load_live(tensor, place);
  Floats p = load(round.published + place.flat, place.count);
  if (Part != Stage::kEmit) {
    const Floats sum = pull<Kind>(round, coding, tile, p);
    RUMOR_FOR_LANES(i) x.at[i] += sum.at[i];
  }

  if (round.sends) {
    Floats diff;
    Range range = {INFINITY, -INFINITY};
    RUMOR_FOR_LANES(i) {
      diff.at[i] = x.at[i] - p.at[i];
      if (i < place.count) {
        range.least = fminf(range.least, diff.at[i]);
        range.most = is_finite(p.at[i] + diff.at[i]) ? fmaxf(range.most, diff.at[i]) : INFINITY;
      }
    }
    if (Part == Stage::kEmit) {
      range = {-value_of(round.ranges[2 * tile.block]), value_of(round.ranges[2 * tile.block + 1])};
    } else {
      range = range_of_tile(range);
    }
    if (Part != Stage::kMeasure) {
      emit<Kind>(round, coding, tile, range, diff, p);
      store(round.published + place.flat, place.count, p);
      if (is_finite(range.most) && range.passes(round.jump_limit)) {
        RUMOR_FOR_LANES(i) x.at[i] = p.at[i] + diff.at[i];
      } else if (!round.keeps_error || !is_finite(range.most)) {
        x = p;
      }
    } else if (threadIdx.x == 0) {
      atomicMax(&round.ranges[2 * tile.block], key_of(-range.least));
      atomicMax(&round.ranges[2 * tile.block + 1], key_of(range.most));
    }
  }
  store_live(tensor, place, x);
}

// Returns whether the tile may take its outer step. All its threads must call this.
__device__ __forceinline__ bool check_progress(const Offer& offer, const Tile& tile,
                                               const Floats& progress) {
  // One sum counts both the threads that have a jump, and those that have NaN or Inf.
  constexpr float kNonFinite = 2 * kThreads;
  float own = 0;
  for (const float value : progress.at) {
    if (fabsf(value) > offer.jump_limit) own = fmaxf(own, 1);
    if (!(fabsf(value) <= kValueLimit)) own = kNonFinite;
  }
  const float all = sum_of_tile(own).total;
  if (threadIdx.x == 0 && all >= kNonFinite) {
    atomicMax(&offer.findings->non_finite, ~tile.tensor);
  } else if (threadIdx.x == 0 && all > 0) {
    atomicMax(&offer.findings->has_withheld, 1U);
  }
  return all == 0;
}

template <Kernel::Kind Kind>
__global__ void __launch_bounds__(kThreads, kResidentTiles) offer_kernel(const Offer offer) {
  const TurnArrays& arrays = offer.arrays;
  const Tile& tile = arrays.tiles.data[blockIdx.x];
  const Tensor& tensor = arrays.tensors[tile.tensor];
  const Place place(tile);

  Floats x = load_live(tensor, place);
  Floats p = load(arrays.published + place.flat, place.count);
  Floats progress;
  RUMOR_FOR_LANES(i) progress.at[i] = i < place.count ? x.at[i] - p.at[i] : 0;
  if (offer.steps && check_progress(offer, tile, progress)) {
    Floats m = load(arrays.momentum + place.flat, place.count);
    RUMOR_FOR_LANES(i) {
      x.at[i] += offer.step.progress_gain * progress.at[i] + offer.step.momentum_gain * m.at[i];
      m.at[i] = offer.step.decay * m.at[i] + progress.at[i];
    }
    p = x;
    store(arrays.momentum + place.flat, place.count, m);
    store(arrays.published + place.flat, place.count, p);
  }
  store_live(tensor, place, x);
  if (arrays.reference == nullptr) return;

  Floats diff = load(arrays.reference + place.flat, place.count);
  Range range = {INFINITY, -INFINITY};
  RUMOR_FOR_LANES(i) {
    diff.at[i] = p.at[i] - diff.at[i];
    if (i < place.count) range = {fminf(range.least, diff.at[i]), fmaxf(range.most, diff.at[i])};
  }
  range = range_of_tile(range);
  Slot slot = {0, 0, range.is_zero() ? Slot::kAbsent : Slot::kPresent};
  if (slot.state == Slot::kPresent) {
    Coder<Kind>::write({arrays.kernel, place, tile.count},
                       {diff, range, 0, slot, offer.diff + tile.codes});
  }
  if (threadIdx.x == 0) *reinterpret_cast<Slot*>(offer.diff + tile.slot) = slot;
}

__device__ __forceinline__ Floats plus(Floats values, float factor, const Floats& change) {
  RUMOR_FOR_LANES(i) values.at[i] += factor * change.at[i];
  return values;
}

template <Kernel::Kind Kind>
__global__ void __launch_bounds__(kThreads, kResidentTiles)
    exchange_kernel(const Exchange exchange) {
  const TurnArrays& arrays = exchange.arrays;
  const Tile& tile = arrays.tiles.data[blockIdx.x];
  const Tensor& tensor = arrays.tensors[tile.tensor];
  const Place place(tile);
  const Coding coding = {arrays.kernel, place, tile.count};
  const auto add_to = [&](float* array, float factor, const Floats& change) {
    store(array + place.flat, place.count,
          plus(load(array + place.flat, place.count), factor, change));
  };

  Floats ours;
  Floats theirs;
  add_diff<Kind>(coding, exchange.offers[0].diff, tile, ours);
  add_diff<Kind>(coding, exchange.offers[1].diff, tile, theirs);
  add_to(arrays.reference, 0.5F, plus(ours, 1, theirs));
  Floats x = load_live(tensor, place);
  if (exchange.weight != 0) {
    Floats pull;
    RUMOR_FOR_LANES(i) pull.at[i] = exchange.weight * (theirs.at[i] - ours.at[i]);
    x = plus(x, 1, pull);
    add_to(arrays.published, 1, pull);
    add_to(arrays.momentum, exchange.momentum_share, pull);
  }
  store_live(tensor, place, x);
}

__global__ void __launch_bounds__(kThreads) tile_job_kernel(const TileJob job) {
  const Tile tile = job.tiles.data[blockIdx.x];
  const Tensor& tensor = job.tensors[tile.tensor];
  const Place place(tile);
  if (place.count == 0) return;
  if (job.job == TileJob::kFindNonFinite) {
    const Floats x = load_widened(tensor, place);
    bool finite = true;
    for (const float value : x.at) finite = finite && is_finite(value);
    if (!finite) atomicMax(job.found, ~tile.tensor);
    return;
  }
  float* flat = job.flat + (place.flat - job.flat_start);
  if (job.job == TileJob::kRestore) return store_live(tensor, place, load(flat, place.count));
  if (job.job == TileJob::kRead) return store(flat, place.count, load_live(tensor, place));
  const Floats x = load_widened(tensor, place);
  store(flat, place.count, x);
  if (tensor.dtype != DType::kFloat32) store(tensor.master + place.offset, place.count, x);
}

__global__ void __launch_bounds__(kThreads) gather_kernel(const Gather gather) {
  const std::uint64_t index = std::uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= gather.count) return;
  const Tensor& tensor = *gather.tensor;
  std::byte* view = address_of(tensor, gather.offset + index);
  std::byte* packed = gather.packed + index * tensor.item;
  for (std::uint32_t byte = 0; byte < tensor.item; ++byte) {
    (gather.to_tensor ? view : packed)[byte] = (gather.to_tensor ? packed : view)[byte];
  }
}

// Each window has the same number of thread blocks, which take its values in turn.
__global__ void __launch_bounds__(kThreads) checksum_kernel(const ChecksumJob checksum) {
  const std::uint32_t blocks = gridDim.x / (1 + checksum.degree);
  const std::uint32_t number = blockIdx.x / blocks;
  const float* window = number == 0
                            ? checksum.published
                            : checksum.neighbours[number - 1].replica + checksum.replica_offset;
  const std::uint64_t count = number == 0 ? checksum.published_count : checksum.replica_count;
  unsigned long long sum = 0;
  for (std::uint64_t i = std::uint64_t{blockIdx.x % blocks} * kThreads + threadIdx.x; i < count;
       i += std::uint64_t{blocks} * kThreads) {
    sum += checksum_term(i, window[i]);
  }
  atomicAdd(&checksum.sums[number], sum);
}

template <typename Arguments>
void launch(void (*kernel)(Arguments), std::size_t blocks, Arguments arguments,
            cudaStream_t stream) {
  if (blocks == 0) return;
  void* pointers[] = {&arguments};
  check(cudaLaunchKernel(kernel, dim3(static_cast<unsigned>(blocks)), dim3(kThreads), pointers, 0,
                         stream),
        "launch a kernel");
}

template <Kernel::Kind Kind>
void launch_stages(const Round& round, cudaStream_t stream) {
  if constexpr (takes_long_blocks(Kind)) {
    if (round.ranges != nullptr) {
      check(cudaMemsetAsync(round.ranges, 0, 2 * sizeof(std::uint32_t) * round.tiles.count, stream),
            "clear the ranges");
      launch(round_kernel<Kind, Stage::kMeasure>, round.tiles.count, round, stream);
      return launch(round_kernel<Kind, Stage::kEmit>, round.tiles.count, round, stream);
    }
  }
  launch(round_kernel<Kind, Stage::kWhole>, round.tiles.count, round, stream);
}

template <Kernel::Kind Kind = Kernel::kTopK, typename Body>
void with_kind(Kernel::Kind kind, const Body& body) {
  if (kind == Kind) return body(std::integral_constant<Kernel::Kind, Kind>());
  if constexpr (Kind > 0) with_kind<static_cast<Kernel::Kind>(Kind - 1)>(kind, body);
}

}  // namespace

void launch_round(const Round& round, cudaStream_t stream) {
  with_kind(round.kernel.kind,
            [&](auto kind) { launch_stages<decltype(kind)::value>(round, stream); });
}

void launch_offer(const Offer& offer, cudaStream_t stream) {
  with_kind<Kernel::kMinMax3>(offer.arrays.kernel.kind, [&](auto kind) {
    launch(offer_kernel<decltype(kind)::value>, offer.arrays.tiles.count, offer, stream);
  });
}

void launch_exchange(const Exchange& exchange, cudaStream_t stream) {
  with_kind<Kernel::kMinMax3>(exchange.arrays.kernel.kind, [&](auto kind) {
    launch(exchange_kernel<decltype(kind)::value>, exchange.arrays.tiles.count, exchange, stream);
  });
}

void launch_tile_job(const TileJob& job, cudaStream_t stream) {
  launch(tile_job_kernel, job.tiles.count, job, stream);
}

void launch_gather(const Gather& gather, cudaStream_t stream) {
  launch(gather_kernel, (gather.count + kThreads - 1) / kThreads, gather, stream);
}

void launch_checksums(const ChecksumJob& checksum, cudaStream_t stream) {
  constexpr std::uint64_t kValuesPerBlock = std::uint64_t{16} * kThreads;
  constexpr std::uint64_t kMostBlocks = 1024;
  const std::uint64_t longest = std::max(checksum.published_count, checksum.replica_count);
  const std::uint64_t blocks = std::clamp<std::uint64_t>(longest / kValuesPerBlock, 1, kMostBlocks);
  launch(checksum_kernel, (1 + checksum.degree) * blocks, checksum, stream);
}

}  // namespace rumor::cuda
