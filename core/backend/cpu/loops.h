#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/codec/builtin/formulas.h"

// The SIMD loops of the tuned codecs. Each runs on the best target that this CPU has, and gives the
// same bits on all of them. `ahead` is the distance in values to the caller's next block, for
// prefetching.
namespace rumor::cpu {

using Values = std::span<const float>;

/// Where decoded values go.
struct Sink {
  std::span<float> target;
  std::size_t ahead = 0;
  /// If set, the values replace the target's, and may bypass the cache. Call `fence` afterwards.
  bool replaces = false;
};

/// Copies values the way a Sink with `replaces` does.
void replace(Values values, std::span<float> target);
void fence();

bool all_finite(Values values);
/// Needs at least one value.
Range find_range(Values values);
/// Adds in the fixed order that formulas.h describes.
float sum(Values values, Term term);

/// `bits` is 8, 4 or 3. The codes follow each other without gaps, lowest bit first.
void pack_grid(Values values, MinMaxGrid grid, unsigned bits, std::byte* codes);
void add_grid(const std::byte* codes, MinMaxGrid grid, unsigned bits, Sink sink);

/// Writes one bit per value, lowest bit first. The bit is set if the value is negative.
void pack_signs(Values values, std::byte* bits);
void add_signs(const std::byte* bits, float if_clear, float if_set, Sink sink);

/// These two write two bits per value, in MXNet's layout. The first of four values is in the top
/// bits of its byte, with 11 for positive, 10 for negative and 00 for zero. Both return whether any
/// code is not zero.
///
/// This one sends the values whose magnitude is at least `threshold`.
bool pack_ternary(Values values, float threshold, std::byte* codes);
/// This one sends value i if its magnitude exceeds `draw_uniform(key, i) * bound`.
bool pack_random_ternary(Values values, float bound, std::uint32_t key, std::byte* codes);
void add_ternary(const std::byte* codes, float level, Sink sink);

/// Adds each value to `sums[turn + its place in its fold]`, where `turn` is that fold's rotation.
/// `sums` has `2 * row.cells` entries, so a cell's total is sums[cell] + sums[cell + row.cells].
void fold_into(Values values, const SketchRow& row, bool with_signs, float* sums);
/// Adds to each target value its cell, times its sign. `cells` holds two copies of the row.
void unfold_into(const float* cells, const SketchRow& row, std::span<float> target,
                 std::size_t ahead);

/// Sets maxima[j] to the greatest magnitude among the values j, j + n, j + 2n and so on. Here n is
/// the size of `maxima`, which must be a multiple of 16. Values after the last whole stride are
/// ignored.
void find_maxima(Values values, std::span<float> maxima);
/// These count or list the values whose `magnitude_bits` are at least `cut`, which must be above 0.
std::size_t count_reaching(Values values, std::uint32_t cut);
std::size_t list_reaching(Values values, std::uint32_t cut, std::uint32_t* indices);

}  // namespace rumor::cpu
