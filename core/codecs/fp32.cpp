// fp32: the values themselves.

#include <algorithm>
#include <cstring>

#include "core/bytes.h"
#include "core/codec.h"

namespace rumor {
namespace {

class Fp32 final : public BlockCodec {
 public:
  std::size_t max_bytes(std::size_t count) const override { return count * sizeof(float); }

  std::size_t encode(std::span<const float> values, std::byte* out) const override {
    if (std::ranges::all_of(values, [](float value) { return value == 0; })) return 0;
    std::memcpy(out, values.data(), values.size_bytes());
    return values.size_bytes();
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < max_bytes(count)) return std::nullopt;
    constexpr std::uint32_t kExponent = 0x7f800000;
    std::uint32_t non_finite = 0;
    for (std::size_t i = 0; i < count; ++i) {
      const auto bits = load<std::uint32_t>(&bytes[i * sizeof(float)]);
      non_finite |= (bits & kExponent) == kExponent ? 1U : 0U;
    }
    return non_finite == 0 ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    for (std::size_t i = 0; i < target.size(); ++i) {
      target[i] += load<float>(block + i * sizeof(float));
    }
    return target.size_bytes();
  }
};

}  // namespace

std::unique_ptr<BlockCodec> make_fp32(CodecSpec& /*spec*/) { return std::make_unique<Fp32>(); }

}  // namespace rumor
