// The tests also compile this file as plain C++, against a stand-in for the CUDA runtime. So it
// launches by function call, and keeps to barriers, shuffles and integer atomics.

#include <cfloat>
#include <cmath>

#include "core/window_checksum.h"
#include "cuda/device.h"
#include "cuda/lanes.cuh"

namespace rumor::cuda {
namespace {

constexpr std::uint32_t kWarp = 32;
// Asking for more tiles a multiprocessor leaves a thread too few registers, and they spill.
constexpr int kResidentTiles = 3;

// A block that is longer than a tile is measured in one launch, and emitted in a second.
enum class Stage { kWhole, kMeasure, kEmit };

// A block that is not finite has `most` at infinity.
struct Range {
  float least;
  float most;
};

__device__ Range range_of_tile(Range range) {
  __shared__ Range warps[kThreads / kWarp];
  for (std::uint32_t distance = kWarp / 2; distance > 0; distance /= 2) {
    range.least = fminf(range.least, __shfl_xor_sync(0xffffffff, range.least, distance));
    range.most = fmaxf(range.most, __shfl_xor_sync(0xffffffff, range.most, distance));
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = range;
  __syncthreads();
  for (const Range& other : warps) {
    range = {fminf(range.least, other.least), fmaxf(range.most, other.most)};
  }
  return range;
}

// Keys order as their floats do, and 0 is below all of them. So an integer atomic finds a maximum.
__device__ std::uint32_t key_of(float value) {
  const auto bits = std::bit_cast<std::uint32_t>(value);
  return bits >> 31 != 0 ? ~bits : bits | 0x80000000;
}

__device__ float value_of(std::uint32_t key) {
  return std::bit_cast<float>(key >> 31 != 0 ? key & 0x7fffffff : ~key);
}

__device__ bool is_finite(float value) { return fabsf(value) <= FLT_MAX; }

// Returns whether the block was present, and so changed `target`.
template <int Bits>
__device__ __forceinline__ bool add_diff(const std::byte* diff, const Tile& tile,
                                         const Place& place, Floats& target) {
  const Slot& slot = *global(reinterpret_cast<const Slot*>(diff + tile.slot));
  if (slot.state != Slot::kPresent || place.count == 0) return false;
  const Floats change = Coder<Bits>(slot.least, slot.most).read(diff + tile.codes, place);
  RUMOR_FOR_LANES(i) target.at[i] += change.at[i];
  return true;
}

// Updates the replicas, and returns the sum of weight * (replica - p).
template <int Bits>
__device__ __forceinline__ Floats pull(const Round& round, const Tile& tile, const Place& place,
                                       const Floats& p) {
  Floats sum;
  for (std::uint32_t j = 0; j < round.degree; ++j) {
    const Neighbour neighbour = round.neighbours[j];
    Floats replica = load(neighbour.replica + place.flat, place.count);
    if (neighbour.diff != nullptr && add_diff<Bits>(neighbour.diff, tile, place, replica)) {
      store(neighbour.replica + place.flat, place.count, replica);
    }
    RUMOR_FOR_LANES(i) sum.at[i] += neighbour.weight * (replica.at[i] - p.at[i]);
  }
  return sum;
}

// Writes the block's slot, and adds to `p` what the neighbours will decode from it.
template <int Bits>
__device__ __forceinline__ void emit(std::byte* out, const Tile& tile, const Place& place,
                                     Range range, const Floats& diff, Floats& p) {
  Slot::State state = range.least == 0 && range.most == 0 ? Slot::kAbsent : Slot::kPresent;
  if (!is_finite(range.most)) state = Slot::kNonFinite;
  // Adding 0 turns -0 into 0, as on the CPU.
  const float least = clamp(range.least, -MinMaxGrid::kLimit, MinMaxGrid::kLimit) + 0.0F;
  const float most = clamp(range.most, -MinMaxGrid::kLimit, MinMaxGrid::kLimit) + 0.0F;
  if (threadIdx.x == 0 && tile.codes == tile.slot + sizeof(Slot)) {
    *reinterpret_cast<Slot*>(out + tile.slot) = {least, most, state};
  }
  if (state != Slot::kPresent || place.count == 0) return;
  const Floats sent = Coder<Bits>(least, most).write(out + tile.codes, place, diff);
  RUMOR_FOR_LANES(i) p.at[i] += sent.at[i];
}

// The whole round for one tile. With `Updates` off, it only encodes.
template <int Bits, Stage Part, bool Updates>
__global__ void __launch_bounds__(kThreads, kResidentTiles) round_kernel(const Round round) {
  const bool sends = blockIdx.x < round.sent.count;
  const Tile& tile =
      sends ? round.sent.data[blockIdx.x] : round.mixed.data[blockIdx.x - round.sent.count];
  const Tensor& tensor = round.tensors[tile.tensor];
  const Place place(tile);

  Floats x = load_live(tensor, place);
  Floats p;
  if (Updates) p = load(round.published + place.flat, place.count);
  if (Updates && Part != Stage::kEmit) {
    const Floats sum = round.fused || !sends ? pull<Bits>(round, tile, place, p) : Floats();
    RUMOR_FOR_LANES(i) x.at[i] += sum.at[i];
    if (!sends || Part == Stage::kMeasure) store_live(tensor, place, x);
    if (!sends) return;
  }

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
  if (Part == Stage::kMeasure) {
    if (threadIdx.x != 0) return;
    atomicMax(&round.ranges[2 * tile.block], key_of(-range.least));
    atomicMax(&round.ranges[2 * tile.block + 1], key_of(range.most));
    return;
  }

  emit<Bits>(round.diff, tile, place, range, diff, p);
  if (!Updates) return;
  store(round.published + place.flat, place.count, p);
  store_live(tensor, place, p);
}

struct Decode {
  const Tile* tiles;
  const std::byte* diff;
  float* flat;
};

template <int Bits>
__global__ void __launch_bounds__(kThreads) decode_kernel(const Decode decode) {
  const Tile tile = decode.tiles[blockIdx.x];
  const Place place(tile);
  Floats values;
  add_diff<Bits>(decode.diff, tile, place, values);
  store(decode.flat + place.flat, place.count, values);
}

__global__ void __launch_bounds__(kThreads) sweep_kernel(const Sweep sweep) {
  const Tile tile = sweep.tiles.data[blockIdx.x];
  const Tensor tensor = sweep.tensors[tile.tensor];
  const Place place(tile);
  if (place.count == 0) return;
  if (sweep.job == Sweep::kFindNonFinite) {
    const Floats x = load_widened(tensor, place);
    bool finite = true;
    for (const float value : x.at) finite = finite && is_finite(value);
    if (!finite) atomicMax(sweep.found, ~tile.tensor);
    return;
  }
  float* flat = sweep.flat + (place.flat - sweep.flat_start);
  if (sweep.job == Sweep::kRestore) return store_live(tensor, place, load(flat, place.count));
  if (sweep.job == Sweep::kRead) return store(flat, place.count, load_live(tensor, place));
  const Floats x = load_widened(tensor, place);
  store(flat, place.count, x);
  if (tensor.dtype != DType::kFloat32) store(tensor.master + place.offset, place.count, x);
}

__global__ void __launch_bounds__(kThreads) gather_kernel(const Gather gather) {
  const std::uint64_t index = std::uint64_t{blockIdx.x} * kThreads + threadIdx.x;
  if (index >= gather.count) return;
  const Tensor tensor = *gather.tensor;
  std::byte* view = address_of(tensor, gather.offset + index);
  std::byte* packed = gather.packed + index * tensor.item;
  for (std::uint32_t byte = 0; byte < tensor.item; ++byte) {
    (gather.to_tensor ? view : packed)[byte] = (gather.to_tensor ? packed : view)[byte];
  }
}

__global__ void __launch_bounds__(kThreads) audit_kernel(const Audit audit) {
  const bool own = blockIdx.x == 0;
  const float* window =
      own ? audit.published : audit.neighbours[blockIdx.x - 1].replica + audit.replica_offset;
  const std::uint64_t count = own ? audit.published_count : audit.replica_count;
  unsigned long long sum = 0;
  for (std::uint64_t i = threadIdx.x; i < count; i += kThreads) sum += checksum_term(i, window[i]);
  atomicAdd(&audit.sums[blockIdx.x], sum);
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

template <int Bits, bool Updates>
void launch_stages(const Round& round, cudaStream_t stream) {
  const std::size_t tiles = round.sent.count + round.mixed.count;
  if (round.ranges == nullptr) {
    return launch(round_kernel<Bits, Stage::kWhole, Updates>, tiles, round, stream);
  }
  check(cudaMemsetAsync(round.ranges, 0, 2 * sizeof(std::uint32_t) * round.sent.count, stream),
        "clear the ranges");
  launch(round_kernel<Bits, Stage::kMeasure, Updates>, tiles, round, stream);
  launch(round_kernel<Bits, Stage::kEmit, Updates>, round.sent.count, round, stream);
}

template <typename Body>
void with_bits(int bits, const Body& body) {
  if (bits == 4) body(std::integral_constant<int, 4>());
  if (bits == 8) body(std::integral_constant<int, 8>());
  if (bits == 32) body(std::integral_constant<int, 32>());
}

}  // namespace

void launch_round(int bits, const Round& round, cudaStream_t stream) {
  with_bits(bits, [&](auto width) {
    constexpr int kBits = decltype(width)::value;
    if (round.published == nullptr) return launch_stages<kBits, false>(round, stream);
    launch_stages<kBits, true>(round, stream);
  });
}

void launch_decode(int bits, Tiles tiles, const std::byte* diff, float* flat, cudaStream_t stream) {
  with_bits(bits, [&](auto width) {
    launch(decode_kernel<decltype(width)::value>, tiles.count, Decode{tiles.data, diff, flat},
           stream);
  });
}

void launch_sweep(const Sweep& sweep, cudaStream_t stream) {
  launch(sweep_kernel, sweep.tiles.count, sweep, stream);
}

void launch_gather(const Gather& gather, cudaStream_t stream) {
  launch(gather_kernel, (gather.count + kThreads - 1) / kThreads, gather, stream);
}

void launch_audit(const Audit& audit, cudaStream_t stream) {
  check(cudaMemsetAsync(audit.sums, 0, sizeof(std::uint64_t) * (1 + audit.degree), stream),
        "clear the checksums");
  launch(audit_kernel, 1 + audit.degree, audit, stream);
}

}  // namespace rumor::cuda
