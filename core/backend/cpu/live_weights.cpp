#include "core/backend/cpu/live_weights.h"

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/backend/cpu/kernels.h"

namespace rumor::cpu {

LiveWeights::LiveWeights(const Layout& layout)
    : layout_(layout), masters_(layout.tensors().size()) {
  for (const std::size_t tensor : layout.weights()) {
    if (is_half(layout[tensor].dtype)) masters_[tensor] = zeroed_floats(layout[tensor].count);
  }
}

void LiveWeights::bind(std::span<const TensorView> views) {
  for (const TensorView& view : views) check_device(view, kHost);
  views_.clear();
  for (const TensorView& view : views) views_.emplace_back(view);
}

// Returns the caller's values of a block: in place if they are contiguous, or else copied to
// `buffer`.
template <typename T>
T* LiveWeights::gather(const Block& block, std::vector<T>& buffer) const {
  const Strided& view = views_[block.tensor];
  if (std::byte* packed = view.packed()) return reinterpret_cast<T*>(packed) + block.offset;
  view.gather(block.offset, block.count, at_least(buffer, block.count).data());
  return buffer.data();
}

std::span<float> LiveWeights::open(const Block& block, Buffers& buffers) const {
  if (dtype(block) == DType::kFloat64) {
    const std::span<float> values = at_least(buffers.floats, block.count);
    copy_seen(block, values, buffers);
    return values;
  }
  if (!is_half(dtype(block))) return {gather(block, buffers.floats), block.count};
  absorb(dtype(block), gather(block, buffers.halves), master(block));
  return master(block);
}

void LiveWeights::write(const Block& block, std::span<const float> values, Buffers& buffers) const {
  const Strided& view = views_[block.tensor];
  if (is_half(dtype(block))) {
    set_master(block, values);
    const auto halves = at_least(buffers.halves, block.count);
    narrow(dtype(block), values, halves.data());
    view.scatter(block.offset, block.count, halves.data());
  } else if (dtype(block) == DType::kFloat64) {
    write_doubles(block, values, buffers);
  } else if (view.packed() == nullptr ||
             values.data() != reinterpret_cast<float*>(view.packed()) + block.offset) {
    view.scatter(block.offset, block.count, values.data());
  }
}

// After a rollback, the low bits of the old value may be larger than the whole new one.
void LiveWeights::write_doubles(const Block& block, std::span<const float> values,
                                Buffers& buffers) const {
  const double* old = gather(block, buffers.doubles);
  const std::span<double> fresh = at_least(buffers.doubles, block.count);
  for (std::size_t i = 0; i < block.count; ++i) {
    const auto seen = static_cast<float>(old[i]);
    const double low_bits = old[i] - seen;
    const bool fits = seen == values[i] || std::abs(low_bits) <= FLT_EPSILON * std::abs(values[i]);
    fresh[i] = values[i] + (fits ? low_bits : 0);
  }
  views_[block.tensor].scatter(block.offset, block.count, fresh.data());
}

void LiveWeights::copy(const Block& block, std::span<float> out, Buffers& buffers) const {
  if (!is_half(dtype(block))) return copy_seen(block, out, buffers);
  std::ranges::copy(master(block), out.begin());
  absorb(dtype(block), gather(block, buffers.halves), out);
}

void LiveWeights::copy_seen(const Block& block, std::span<float> out, Buffers& buffers) const {
  if (is_half(dtype(block))) return widen(dtype(block), gather(block, buffers.halves), out);
  if (dtype(block) == DType::kFloat64) {
    std::ranges::transform(std::span(gather(block, buffers.doubles), block.count), out.begin(),
                           [](double value) { return static_cast<float>(value); });
    return;
  }
  views_[block.tensor].gather(block.offset, block.count, out.data());
}

void LiveWeights::set_master(const Block& block, std::span<const float> values) const {
  if (is_half(dtype(block)) && values.data() != master(block).data()) {
    std::ranges::copy(values, master(block).begin());
  }
}

}  // namespace rumor::cpu
