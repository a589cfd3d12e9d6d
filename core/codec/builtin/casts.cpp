// fp32, fp16 and bf16 send the values themselves. The 16-bit casts saturate.

#include <cfloat>
#include <cstring>

#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"
#include "core/tensor/half.h"

namespace rumor {
namespace {

CodecTraits cast_traits(const char* bits) {
  return {.origin = "GRACE",
          .bits = bits,
          .fine = true,
          .gamma = 1,
          .memory = CodecTraits::Memory::kNone,
          .combine = CodecTraits::Combine::kRecode};
}

class Fp32 final : public BlockCodec {
 public:
  Fp32() : BlockCodec(cast_traits("32")) {}

  std::size_t max_bytes(std::size_t count) const override { return count * sizeof(float); }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    std::memcpy(out, values.data(), values.size_bytes());
    return values.size_bytes();
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    const bool sound = bytes.size() >= max_bytes(count) && are_within(bytes.data(), count, FLT_MAX);
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    for (std::size_t i = 0; i < target.size(); ++i) {
      target[i] += load<float>(block + i * sizeof(float));
    }
    return target.size_bytes();
  }

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const override { return Kernel{}; }
};

template <typename Half>
class HalfCast final : public BlockCodec {
 public:
  HalfCast() : BlockCodec(cast_traits("16")) {}

  std::size_t max_bytes(std::size_t count) const override { return 2 * count; }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    for (std::size_t i = 0; i < values.size(); ++i) store(out + 2 * i, weight_of<Half>(values[i]));
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < max_bytes(count)) return std::nullopt;
    std::int16_t peak = 0;
    for (std::size_t i = 0; i < count; ++i) {
      peak = std::max(peak, static_cast<std::int16_t>(load<std::uint16_t>(&bytes[2 * i]) & 0x7fff));
    }
    return peak <= Half::narrow(Half::kMax) ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    for (std::size_t i = 0; i < target.size(); ++i) {
      target[i] += Half::widen(load<std::uint16_t>(block + 2 * i));
    }
    return max_bytes(target.size());
  }
};

}  // namespace

std::unique_ptr<BlockCodec> make_fp32(CodecSpec& /*spec*/) { return std::make_unique<Fp32>(); }

std::unique_ptr<BlockCodec> make_fp16(CodecSpec& /*spec*/) {
  return std::make_unique<HalfCast<Float16>>();
}

std::unique_ptr<BlockCodec> make_bf16(CodecSpec& /*spec*/) {
  return std::make_unique<HalfCast<BFloat16>>();
}

}  // namespace rumor
