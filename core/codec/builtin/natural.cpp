// natural (Horváth et al., 2019) rounds without bias to an adjacent power of two. A block has one
// byte for a base exponent, and then one byte per value. That byte has the sign in its top bit, and
// then the biased float32 exponent minus the base, or 0 for zero. So a block covers 126 powers of
// two below its largest value.

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class Natural final : public BlockCodec {
 public:
  // Its variance is at most 1/8 of the squared value, so it suits choco without being scaled down.
  Natural()
      : BlockCodec(
            {.origin = "GRACE", .bits = "8", .gamma = 0.8, .memory = CodecTraits::Memory::kNone}) {}

  std::size_t max_bytes(std::size_t count) const override { return 1 + count; }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    const Range range = cpu::find_range(values);
    if (range.is_zero()) return 0;
    const std::uint32_t base = std::max((magnitude_bits(range.peak()) >> 23) + 1, 127U) - 127;
    const auto smallest = std::bit_cast<float>((base + 1) << 23);
    out[0] = static_cast<std::byte>(base);
    for (std::uint32_t i = 0; i < values.size(); ++i) {
      const float size = std::abs(limited(values[i]));
      const std::uint32_t bits = draw(context.key, i) >> 9;
      // Adding random bits carries into the exponent with a probability equal to the mantissa.
      const std::uint32_t rounded = ((magnitude_bits(size) + bits) >> 23) - base;
      const std::uint32_t tiny = static_cast<float>(bits) * 0x1p-23F < size / smallest ? 1 : 0;
      const std::uint32_t sign = values[i] < 0 ? 0x80 : 0;
      out[1 + i] = static_cast<std::byte>(sign | (size < smallest ? tiny : rounded));
    }
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    constexpr std::byte kHighestBase{97};
    const bool sound = bytes.size() >= max_bytes(count) && bytes[0] <= kHighestBase;
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const auto base = std::to_integer<std::uint32_t>(block[0]);
    for (std::size_t i = 0; i < target.size(); ++i) {
      const auto code = std::to_integer<std::uint32_t>(block[1 + i]);
      const std::uint32_t exponent = (code & 127) == 0 ? 0 : (code & 127) + base;
      target[i] += std::bit_cast<float>((code >> 7) << 31 | exponent << 23);
    }
    return max_bytes(target.size());
  }
};

}  // namespace

std::unique_ptr<BlockCodec> make_natural(CodecSpec& /*spec*/) {
  return std::make_unique<Natural>();
}

}  // namespace rumor
