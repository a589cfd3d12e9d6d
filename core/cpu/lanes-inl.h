// Highway includes this file once a SIMD target, so its guard toggles.
#if defined(RUMOR_LANES_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef RUMOR_LANES_INL_H
#undef RUMOR_LANES_INL_H
#else
#define RUMOR_LANES_INL_H
#endif

#include <hwy/highway.h>

#include <cstddef>
#include <cstdint>

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

/// Asks for the cache line of `base[index]`, which need not exist. A round works on one block in
/// several loops, and memory would sit idle in most of them if each did not fetch for the next
/// block.
template <typename T>
HWY_INLINE void prefetch(const T* base, std::size_t index) {
  const std::uintptr_t address = reinterpret_cast<std::uintptr_t>(base) + index * sizeof(T);
  __builtin_prefetch(reinterpret_cast<const void*>(address));  // NOLINT(performance-no-int-to-ptr)
}

/// Calls `body(tag, index)` over `count` floats: in whole vectors, then one lane at a time.
template <typename Body>
HWY_INLINE void for_lanes(std::size_t count, const Body& body) {
  const hn::ScalableTag<float> whole;
  const std::size_t lanes = hn::Lanes(whole);
  std::size_t i = 0;
  for (; i + lanes <= count; i += lanes) body(whole, i);
  for (; i < count; ++i) body(hn::CappedTag<float, 1>(), i);
}

}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
