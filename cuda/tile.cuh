#pragma once

#include "cuda/lanes.cuh"

// Reductions over all threads of a tile. Every thread must make the call, and every thread gets the
// result.
namespace rumor::cuda {

inline constexpr std::uint32_t kWarp = 32;
inline constexpr std::uint32_t kWarps = kThreads / kWarp;
inline constexpr std::uint32_t kWholeWarp = 0xffffffff;

/// A kernel may call this only once.
__device__ inline Range range_of_tile(Range range) {
  __shared__ Range warps[kWarps];
  for (std::uint32_t distance = kWarp / 2; distance > 0; distance /= 2) {
    range.least = fminf(range.least, __shfl_xor_sync(kWholeWarp, range.least, distance));
    range.most = fmaxf(range.most, __shfl_xor_sync(kWholeWarp, range.most, distance));
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = range;
  __syncthreads();
  for (const Range& other : warps) {
    range = {fminf(range.least, other.least), fmaxf(range.most, other.most)};
  }
  return range;
}

__device__ __forceinline__ float add_eight(const float* it) {
  return ((it[0] + it[1]) + (it[2] + it[3])) + ((it[4] + it[5]) + (it[6] + it[7]));
}

struct TileSum {
  float total;
  float before;  ///< The sum over the threads before this one.
};

/// Use this only for whole numbers, whose sum is exact in any order.
__device__ __forceinline__ TileSum sum_of_tile(float own) {
  __shared__ float warps[kWarps];
  TileSum sum = {own, 0};
  for (std::uint32_t distance = 1; distance < kWarp; distance *= 2) {
    const float other = __shfl_xor_sync(kWholeWarp, sum.total, distance);
    if ((threadIdx.x & distance) != 0) sum.before += other;
    sum.total += other;
  }
  if (threadIdx.x % kWarp == 0) warps[threadIdx.x / kWarp] = sum.total;
  __syncthreads();
  sum.total = add_eight(warps);
  for (std::uint32_t warp = 0; warp < threadIdx.x / kWarp; ++warp) sum.before += warps[warp];
  __syncthreads();
  return sum;
}

/// Gives the same bits as `cpu::sum`.
__device__ __forceinline__ float sum_of_terms(const Floats& values, const Place& place, Term term) {
  constexpr std::uint32_t kColumns = 16;
  static_assert(kWarps == kLanes && kWarp == 2 * kColumns);
  __shared__ float terms[kTileValues];
  __shared__ float bands[kWarps * kColumns];
  const std::uint32_t column = threadIdx.x % kColumns;
  const auto add_rows = [=](const float* first) {
    Floats rows;
    RUMOR_FOR_LANES(i) rows.at[i] = first[i * kColumns + column];
    return add_eight(rows.at);
  };

  RUMOR_FOR_LANES(i) terms[place.first + i] = i < place.count ? term(values.at[i]) : 0;
  __syncthreads();
  float sum = add_rows(terms + std::size_t{threadIdx.x - column} * kLanes);
  sum += __shfl_xor_sync(kWholeWarp, sum, kColumns);
  if (threadIdx.x % kWarp == column) bands[threadIdx.x / kWarp * kColumns + column] = sum;
  __syncthreads();
  sum = add_rows(bands);
  for (std::uint32_t distance = 1; distance < kColumns; distance *= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  return sum;
}

}  // namespace rumor::cuda
