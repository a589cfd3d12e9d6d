#include "core/backend/cpu/turn_loops.h"

#include <bit>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/turn_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

using cpu::TurnBlock;

// The next block's four arrays would not fit into the first-level cache beside this block's.
constexpr int kCache = 2;

// Magnitudes sort as their bits do, and NaN's bits are above those of Inf.
float largest_progress(const TurnBlock& block) {
  const hn::ScalableTag<float> d;
  const hn::RebindToSigned<decltype(d)> integers;
  const auto [x, p, m, c, ahead] = block;
  auto peaks = hn::Zero(integers);
  std::size_t i = 0;
  for (; i + hn::Lanes(d) <= x.size(); i += hn::Lanes(d)) {
    prefetch<kCache>(x.data(), i + ahead);
    prefetch<kCache>(p, i + ahead);
    const auto progress = hn::Sub(hn::LoadU(d, &x[i]), hn::LoadU(d, p + i));
    peaks = hn::Max(peaks, hn::BitCast(integers, hn::Abs(progress)));
  }
  auto peak = static_cast<std::uint32_t>(hn::GetLane(hn::MaxOfLanes(integers, peaks)));
  for (; i < x.size(); ++i) peak = std::max(peak, magnitude_bits(x[i] - p[i]));
  return std::bit_cast<float>(peak);
}

void take_outer_step(const TurnBlock& block, const OuterStep& step, float* diff) {
  for_lanes(block.x.size(), [block, step, diff](auto d, std::size_t i) HWY_ATTR {
    const auto [x, p, m, c, ahead] = block;
    prefetch<kCache>(m, i + ahead);
    const auto before = hn::LoadU(d, &x[i]);
    const auto progress = hn::Sub(before, hn::LoadU(d, p + i));
    const auto momentum = hn::LoadU(d, m + i);
    const auto after = hn::Add(before, hn::Add(hn::Mul(hn::Set(d, step.progress_gain), progress),
                                               hn::Mul(hn::Set(d, step.momentum_gain), momentum)));
    hn::StoreU(hn::Add(hn::Mul(hn::Set(d, step.decay), momentum), progress), d, m + i);
    hn::StoreU(after, d, &x[i]);
    hn::StoreU(after, d, p + i);
    if (c == nullptr) return;
    prefetch<kCache>(c, i + ahead);
    hn::StoreU(hn::Sub(after, hn::LoadU(d, c + i)), d, diff + i);
  });
}

// `ours` and `theirs` take a tag and an index, and return decoded values.
template <typename Offer>
HWY_INLINE void exchange_with(const TurnBlock& block, const ExchangePlan& plan, Offer ours,
                              Offer theirs) {
  const float weight = plan.weight;
  const float share = plan.momentum_share;
  for_lanes(block.x.size(), [=](auto d, std::size_t i) HWY_ATTR {
    const auto add_to = [&](float* array, auto change) HWY_ATTR {
      prefetch<kCache>(array, i + block.ahead);
      hn::StoreU(hn::Add(hn::LoadU(d, array + i), change), d, array + i);
    };
    const auto own = ours(d, i);
    const auto other = theirs(d, i);
    add_to(block.reference, hn::Mul(hn::Set(d, 0.5F), hn::Add(own, other)));
    if (weight == 0) return;
    const auto pull = hn::Mul(hn::Set(d, weight), hn::Sub(other, own));
    add_to(block.x.data(), pull);
    add_to(block.published, pull);
    add_to(block.momentum, hn::Mul(hn::Set(d, share), pull));
  });
}

void exchange_values(const TurnBlock& block, const ExchangePlan& plan, const float* ours,
                     const float* theirs) {
  const auto offer_of = [](const float* values) HWY_ATTR {
    return [values](auto d, std::size_t i) HWY_ATTR { return hn::LoadU(d, values + i); };
  };
  exchange_with(block, plan, offer_of(ours), offer_of(theirs));
}

void exchange_minmax(const TurnBlock& block, const ExchangePlan& plan, unsigned bits,
                     const std::byte* ours, const std::byte* theirs) {
  using Codes = std::array<std::uint8_t, kDefaultBlock>;
  const auto offer_of = [&](const std::byte* encoded, Codes& unpacked) HWY_ATTR {
    const MinMaxGrid grid(load<Range>(encoded), bits);
    const auto* codes = reinterpret_cast<const std::uint8_t*>(encoded + sizeof(Range));
    if (bits != 8) unpack_codes(codes, block.x.size(), bits, unpacked.data());
    return
        [grid, codes, bytes = bits == 8 ? codes : unpacked.data()](auto d, std::size_t i) HWY_ATTR {
          prefetch<kCache>(codes, i + kDefaultBlock / 2);
          const hn::RebindToSigned<decltype(d)> integers;
          const hn::Rebind<std::uint8_t, decltype(d)> narrow;
          const auto code = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(narrow, bytes + i)));
          return hn::Div(hn::Add(code, hn::Set(d, grid.lowest)), hn::Set(d, grid.scale));
        };
  };
  Codes own;
  Codes other;
  exchange_with(block, plan, offer_of(ours, own), offer_of(theirs, other));
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(largest_progress);
HWY_EXPORT(take_outer_step);
HWY_EXPORT(exchange_values);
HWY_EXPORT(exchange_minmax);

}  // namespace

float cpu::largest_progress(const TurnBlock& block) {
  return HWY_DYNAMIC_DISPATCH(largest_progress)(block);
}

void cpu::take_outer_step(const TurnBlock& block, const OuterStep& step, float* diff) {
  HWY_DYNAMIC_DISPATCH(take_outer_step)(block, step, diff);
}

void cpu::exchange_values(const TurnBlock& block, const ExchangePlan& plan, const float* ours,
                          const float* theirs) {
  HWY_DYNAMIC_DISPATCH(exchange_values)(block, plan, ours, theirs);
}

void cpu::exchange_minmax(const TurnBlock& block, const ExchangePlan& plan, unsigned bits,
                          const std::byte* ours, const std::byte* theirs) {
  HWY_DYNAMIC_DISPATCH(exchange_minmax)(block, plan, bits, ours, theirs);
}

}  // namespace rumor
#endif
