// u8bit follows Dettmers (2016). A block is its greatest magnitude, and then one byte per value.
// That byte has the sign in its top bit, and then the nearest of 128 fractions of the greatest
// magnitude. Fraction n is 2^((n - 127) / 8), and fraction 0 is 0.

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class U8Bit final : public BlockCodec {
 public:
  U8Bit() : BlockCodec({.origin = "GRACE", .bits = "8", .gamma = 1}) {
    // Square roots are exact to the last bit on every machine, and powers are not.
    const double step = std::sqrt(std::sqrt(std::sqrt(0.5)));
    double fraction = 1;
    for (std::size_t n = 127; n > 0; --n, fraction *= step) {
      fractions_[n] = static_cast<float>(fraction);
      fractions_[128 + n] = -fractions_[n];
    }
    for (std::size_t n = 1; n < 128; ++n) borders_[n] = (fractions_[n - 1] + fractions_[n]) / 2;
  }

  std::size_t max_bytes(std::size_t count) const override { return sizeof(float) + count; }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    const Range range = cpu::find_range(values);
    if (range.is_zero()) return 0;
    const float peak = range.peak();
    store(out, peak);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float share = std::abs(limited(values[i])) / peak;
      std::uint32_t code = 0;
      for (std::uint32_t step = 64; step > 0; step /= 2) {
        code += step * static_cast<std::uint32_t>(borders_[code + step] <= share);
      }
      out[sizeof(float) + i] = static_cast<std::byte>(code | std::uint32_t{values[i] < 0} << 7);
    }
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    return measure_scaled(bytes, max_bytes(count), 1);
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const auto peak = load<float>(block);
    for (std::size_t i = 0; i < target.size(); ++i) {
      target[i] += peak * fractions_[std::to_integer<std::size_t>(block[sizeof(float) + i])];
    }
    return max_bytes(target.size());
  }

 private:
  std::array<float, 256> fractions_{};
  std::array<float, 128> borders_{};
};

}  // namespace

std::unique_ptr<BlockCodec> make_u8bit(CodecSpec& /*spec*/) { return std::make_unique<U8Bit>(); }

}  // namespace rumor
