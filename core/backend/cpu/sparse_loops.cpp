// The loops of loops.h for sketches, and for picking the largest values.

#include <algorithm>
#include <bit>

#include "core/backend/cpu/loops.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/sparse_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

using cpu::Values;

// Calls `body(tag, index, place)`, with a value's index and its place in two copies of the row.
template <typename Body>
HWY_INLINE void for_folds(const SketchRow& row, const Body& body) {
  for (std::uint32_t first = 0, fold = 0; first < row.count; first += row.cells, ++fold) {
    const std::size_t turn = row.turn(fold);
    for_lanes(std::min(row.cells, row.count - first),
              [&](auto d, std::size_t i) HWY_ATTR { body(d, first + i, turn + i); });
  }
}

template <typename D>
HWY_INLINE hn::Vec<D> flipped(D d, hn::Vec<D> values, std::uint32_t key, std::size_t index,
                              std::uint32_t mask) {
  const auto signs = hn::And(draws(d, key, index), hn::Set(hn::RebindToUnsigned<D>(), mask));
  return hn::Xor(values, hn::BitCast(d, signs));
}

void fold_into(Values values, const SketchRow& row, bool with_signs, float* sums) {
  const std::uint32_t mask = with_signs ? 1U << 31 : 0;
  for_folds(row, [=, key = row.sign_key](auto d, std::size_t i, std::size_t place) HWY_ATTR {
    prefetch_next<1, 3>(values, i);
    const auto value = flipped(d, load_limited(d, &values[i]), key, i, mask);
    hn::StoreU(hn::Add(hn::LoadU(d, sums + place), value), d, sums + place);
  });
}

void unfold_into(const float* cells, const SketchRow& row, std::span<float> target,
                 std::size_t ahead) {
  for_folds(row, [=, key = row.sign_key](auto d, std::size_t i, std::size_t place) HWY_ATTR {
    prefetch(target.data(), i + ahead);
    const auto value = flipped(d, hn::LoadU(d, cells + place), key, i, 1U << 31);
    hn::StoreU(hn::Add(hn::LoadU(d, &target[i]), value), d, &target[i]);
  });
}

void find_maxima(Values values, std::span<float> maxima) {
  const Tag d;
  std::ranges::fill(maxima, 0.0F);
  for (std::size_t first = 0; first + maxima.size() <= values.size(); first += maxima.size()) {
    for (std::size_t i = 0; i < maxima.size(); i += hn::Lanes(d)) {
      prefetch_next<1, 1>(values, first + i);
      const auto size = hn::Abs(hn::LoadU(d, &values[first + i]));
      hn::StoreU(hn::Max(hn::LoadU(d, &maxima[i]), size), d, &maxima[i]);
    }
  }
}

// Calls `use(bits, first_index)` for each group, with one bit per value that reaches the cut.
template <typename Use>
HWY_INLINE void for_reaching(Values values, std::uint32_t cut, const Use& use) {
  const auto below = hn::Set(Signed(), static_cast<std::int32_t>(cut - 1));
  for_groups(values, [&](const float* group, std::size_t first) HWY_ATTR {
    use(group_bits([=](std::size_t i) HWY_ATTR {
          return hn::RebindMask(Tag(), hn::Gt(magnitudes(Tag(), group + i), below));
        }),
        first);
  });
}

std::size_t count_reaching(Values values, std::uint32_t cut) {
  std::size_t count = 0;
  for_reaching(values, cut, [&](std::uint32_t bits, std::size_t /*first*/) HWY_ATTR {
    count += hwy::PopCount(bits);
  });
  return count;
}

std::size_t list_reaching(Values values, std::uint32_t cut, std::uint32_t* indices) {
  std::size_t count = 0;
  for_reaching(values, cut, [&](std::uint32_t bits, std::size_t first) HWY_ATTR {
    prefetch_next<2, 2>(values, first);
    for (; bits != 0; bits &= bits - 1) indices[count++] = first + std::countr_zero(bits);
  });
  return count;
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(fold_into);
HWY_EXPORT(unfold_into);
HWY_EXPORT(find_maxima);
HWY_EXPORT(count_reaching);
HWY_EXPORT(list_reaching);

}  // namespace

void cpu::fold_into(Values values, const SketchRow& row, bool with_signs, float* sums) {
  HWY_DYNAMIC_DISPATCH(fold_into)(values, row, with_signs, sums);
}

void cpu::unfold_into(const float* cells, const SketchRow& row, std::span<float> target,
                      std::size_t ahead) {
  HWY_DYNAMIC_DISPATCH(unfold_into)(cells, row, target, ahead);
}

void cpu::find_maxima(Values values, std::span<float> maxima) {
  HWY_DYNAMIC_DISPATCH(find_maxima)(values, maxima);
}

std::size_t cpu::count_reaching(Values values, std::uint32_t cut) {
  return HWY_DYNAMIC_DISPATCH(count_reaching)(values, cut);
}

std::size_t cpu::list_reaching(Values values, std::uint32_t cut, std::uint32_t* indices) {
  return HWY_DYNAMIC_DISPATCH(list_reaching)(values, cut, indices);
}

}  // namespace rumor
#endif
