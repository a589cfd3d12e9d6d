#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "core/codec/builtin/formulas.h"

// The SIMD loops of the tuned codecs. Each runs on the best target that this CPU has, and gives the
// same bits on all of them. The caller's next target lies `ahead` values on.
namespace rumor::cpu {

using Values = std::span<const float>;

/// Where decoded values go.
struct Sink {
  std::span<float> target;
  std::size_t ahead = 0;
  /// They replace what is there, and may bypass the cache. Call `fence` afterwards.
  bool replaces = false;
};

/// Copies as a Sink that replaces does.
void replace(Values values, std::span<float> target);
void fence();

bool all_finite(Values values);
/// Of one or more values.
Range find_range(Values values);
/// In the order of formulas.h.
float sum(Values values, Term term);

/// With 4 bits, the earlier of two codes is the low half of their byte.
void pack_grid(Values values, MinMaxGrid grid, unsigned bits, std::byte* codes);
void add_grid(const std::byte* codes, MinMaxGrid grid, unsigned bits, Sink sink);

/// A bit a value, lowest first, which is set if the value is negative.
void pack_signs(Values values, std::byte* bits);
void add_signs(const std::byte* bits, float if_clear, float if_set, Sink sink);

/// Two bits a value, as MXNet lays them out: the earliest of four in the top of their byte, with 11
/// for positive, 10 for negative and 00 for zero. Both return whether any is not zero.
///
/// Sends the values that are at least `threshold` in size.
bool pack_ternary(Values values, float threshold, std::byte* codes);
/// Sends value i if it is larger in size than `draw_uniform(key, i) * bound`.
bool pack_random_ternary(Values values, float bound, std::uint32_t key, std::byte* codes);
void add_ternary(const std::byte* codes, float level, Sink sink);

/// A value goes to place `turn + its place in its fold` of `2 * row.cells` sums, fold by fold. So a
/// cell is sums[cell] + sums[cell + row.cells].
void fold_into(Values values, const SketchRow& row, bool with_signs, float* sums);
/// Adds to each value its cell, with its sign. `cells` holds the row twice.
void unfold_into(const float* cells, const SketchRow& row, std::span<float> target,
                 std::size_t ahead);

/// maxima[j] is the greatest magnitude among the values j, j + groups, and so on, in whole strides.
/// `groups` is a multiple of 16.
void find_maxima(Values values, std::span<float> maxima);
/// These take the values whose `magnitude_bits` are at least `cut`, which is above 0.
std::size_t count_reaching(Values values, std::uint32_t cut);
std::size_t list_reaching(Values values, std::uint32_t cut, std::uint32_t* indices);

}  // namespace rumor::cpu
