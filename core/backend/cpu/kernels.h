#pragma once

#include <rumor/tensor.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

// The SIMD loops of a round. Each runs on the best target that this CPU has, and gives the same
// bits on all of them.
namespace rumor::cpu {

/// The target in use, such as "AVX2".
std::string simd_target();

struct Pull {
  const float* replica;
  float weight;
};

/// Adds the sum of weight * (replica - published) to x, summing in the order of `pulls`. `ahead` is
/// the distance in values to the caller's next block, which the loop prefetches.
void mix(std::span<float> x, const float* published, std::span<const Pull> pulls,
         std::size_t ahead);

/// Computes the same sum, and writes diff = (x + sum) - published. It changes x only if `keeps` is
/// set. Returns whether published + diff is finite everywhere.
bool mix_and_diff(std::span<float> x, bool keeps, const float* published,
                  std::span<const Pull> pulls, float* diff, std::size_t ahead);

/// These convert between 16-bit weights and their float32 master, by the rules of half.h.
void widen(DType dtype, const std::uint16_t* weights, std::span<float> master);
void absorb(DType dtype, const std::uint16_t* weights, std::span<float> master);
void narrow(DType dtype, std::span<const float> master, std::uint16_t* weights);

}  // namespace rumor::cpu
