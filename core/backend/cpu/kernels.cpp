#include "core/backend/cpu/kernels.h"

#include <cfloat>

#include "core/tensor/half.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/kernels.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

using Pulls = std::span<const cpu::Pull>;

std::int64_t current_target() { return HWY_TARGET; }

template <typename D>
HWY_INLINE hn::Vec<D> mixed(D d, hn::Vec<D> x, hn::Vec<D> published, Pulls pulls, std::size_t i) {
  auto sum = hn::Zero(d);
  for (const cpu::Pull& pull : pulls) {
    const auto gap = hn::Sub(hn::LoadU(d, pull.replica + i), published);
    sum = hn::Add(sum, hn::Mul(hn::Set(d, pull.weight), gap));
  }
  return hn::Add(x, sum);
}

template <typename D>
HWY_INLINE bool is_finite(D d, hn::Vec<D> values) {
  return hn::AllTrue(d, hn::Le(hn::Abs(values), hn::Set(d, FLT_MAX)));
}

void mix_lanes(std::span<float> x, const float* published, Pulls pulls, std::size_t ahead) {
  for_lanes(x.size(), [=](auto d, std::size_t i) HWY_ATTR {
    prefetch(x.data(), i + ahead);
    prefetch(published, i + ahead);
    hn::StoreU(mixed(d, hn::LoadU(d, &x[i]), hn::LoadU(d, published + i), pulls, i), d, &x[i]);
  });
}

bool mix_and_diff_lanes(std::span<float> x, bool keeps, const float* published, Pulls pulls,
                        float* diff, std::size_t ahead) {
  bool finite = true;
  for_lanes(x.size(), [=, &finite](auto d, std::size_t i) HWY_ATTR {
    prefetch(x.data(), i + ahead);
    const auto base = hn::LoadU(d, published + i);
    const auto live = mixed(d, hn::LoadU(d, &x[i]), base, pulls, i);
    if (keeps) hn::StoreU(live, d, &x[i]);
    const auto change = hn::Sub(live, base);
    hn::StoreU(change, d, diff + i);
    finite &= is_finite(d, hn::Add(base, change));
  });
  return finite;
}

// Calls `body(format, index)` in a plain loop, which the compiler vectorizes for this target.
template <typename Body>
HWY_INLINE void for_halves(DType dtype, std::size_t count, const Body& body) {
  if (dtype == DType::kFloat16) {
    for (std::size_t i = 0; i < count; ++i) body(Float16(), i);
  } else {
    for (std::size_t i = 0; i < count; ++i) body(BFloat16(), i);
  }
}

void widen_lanes(DType dtype, const std::uint16_t* weights, std::span<float> master) {
  for_halves(dtype, master.size(), [=](auto half, std::size_t i) HWY_ATTR {
    master[i] = decltype(half)::widen(weights[i]);
  });
}

void absorb_lanes(DType dtype, const std::uint16_t* weights, std::span<float> master) {
  for_halves(dtype, master.size(), [=](auto half, std::size_t i) HWY_ATTR {
    master[i] = absorb<decltype(half)>(master[i], weights[i]);
  });
}

void narrow_lanes(DType dtype, std::span<const float> master, std::uint16_t* weights) {
  for_halves(dtype, master.size(), [=](auto half, std::size_t i) HWY_ATTR {
    weights[i] = weight_of<decltype(half)>(master[i]);
  });
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(current_target);
HWY_EXPORT(mix_lanes);
HWY_EXPORT(mix_and_diff_lanes);
HWY_EXPORT(widen_lanes);
HWY_EXPORT(absorb_lanes);
HWY_EXPORT(narrow_lanes);

}  // namespace

std::string cpu::simd_target() { return hwy::TargetName(HWY_DYNAMIC_DISPATCH(current_target)()); }

void cpu::mix(std::span<float> x, const float* published, std::span<const Pull> pulls,
              std::size_t ahead) {
  HWY_DYNAMIC_DISPATCH(mix_lanes)(x, published, pulls, ahead);
}

bool cpu::mix_and_diff(std::span<float> x, bool keeps, const float* published,
                       std::span<const Pull> pulls, float* diff, std::size_t ahead) {
  return HWY_DYNAMIC_DISPATCH(mix_and_diff_lanes)(x, keeps, published, pulls, diff, ahead);
}

void cpu::widen(DType dtype, const std::uint16_t* weights, std::span<float> master) {
  HWY_DYNAMIC_DISPATCH(widen_lanes)(dtype, weights, master);
}

void cpu::absorb(DType dtype, const std::uint16_t* weights, std::span<float> master) {
  HWY_DYNAMIC_DISPATCH(absorb_lanes)(dtype, weights, master);
}

void cpu::narrow(DType dtype, std::span<const float> master, std::uint16_t* weights) {
  HWY_DYNAMIC_DISPATCH(narrow_lanes)(dtype, master, weights);
}

}  // namespace rumor
#endif
