// inceptionn (Li et al., 2018) gives each value the fewest bytes that keep its error under `bound`.
// A block has a 2-bit class per value, and then the values. By its class, a value takes no bytes,
// is a signed multiple of the step in 8 or 16 bits, or is a float32. The step is the greatest power
// of two under twice the bound.

#include <cfloat>

#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class Inceptionn final : public BlockCodec {
 public:
  explicit Inceptionn(float bound)
      : BlockCodec({.origin = "GRACE", .bits = "2 to 34", .gamma = 0.5}),
        bound_(bound),
        step_(std::ldexp(1.0F, std::ilogb(std::nextafter(2 * bound, 0.0F)))) {}

  std::size_t max_bytes(std::size_t count) const override {
    return bytes_for(2 * count) + count * sizeof(float);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    BitWriter classes(out);
    std::byte* const first = out + bytes_for(2 * values.size());
    std::byte* next = first;
    for (const float value : values) {
      const float multiple = std::rint(value / step_);
      const float size = std::abs(multiple);
      const unsigned kind = std::abs(value) < bound_
                                ? 0
                                : 1U + (size > INT8_MAX ? 1 : 0) + (size > INT16_MAX ? 1 : 0);
      if (kind == 1) store(next, static_cast<std::int8_t>(multiple));
      if (kind == 2) store(next, static_cast<std::int16_t>(multiple));
      if (kind == 3) store(next, value);
      classes.put(kind, 2);
      next += kBytes[kind];
    }
    classes.finish();
    return next == first ? 0 : next - out;
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    std::size_t size = bytes_for(2 * count);
    if (size > bytes.size()) return std::nullopt;
    BitReader classes(bytes.data());
    for (std::size_t i = 0; i < count; ++i) {
      const std::uint32_t kind = classes.get(2);
      if (size + kBytes[kind] > bytes.size()) return std::nullopt;
      if (kind == 3 && !are_within(&bytes[size], 1, FLT_MAX)) return std::nullopt;
      size += kBytes[kind];
    }
    return size;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    BitReader classes(block);
    const std::byte* next = block + bytes_for(2 * target.size());
    for (float& value : target) {
      const std::uint32_t kind = classes.get(2);
      if (kind == 1) value += static_cast<float>(load<std::int8_t>(next)) * step_;
      if (kind == 2) value += static_cast<float>(load<std::int16_t>(next)) * step_;
      if (kind == 3) value += load<float>(next);
      next += kBytes[kind];
    }
    return next - block;
  }

 private:
  static constexpr std::array<std::size_t, 4> kBytes = {0, 1, 2, 4};

  float bound_;
  float step_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_inceptionn(CodecSpec& spec) {
  return std::make_unique<Inceptionn>(spec.take_number("bound", 0.001, 1e-30, 1e20));
}

}  // namespace rumor
