// minmax8 and minmax4: Bagua's MinMaxUInt8, clamped at both ends, in 8 or 4 bits a value.
// minmax4 puts the earlier of two values in the low half of their byte.

#include <algorithm>
#include <array>

#include "core/bytes.h"
#include "core/codec.h"
#include "core/codecs/minmax_grid.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/codecs/minmax.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

// 4-bit codes pass through a buffer of this many bytes.
constexpr std::size_t kChunk = 2048;

void find_range(const float* values, std::size_t count, float* least, float* most) {
  const hn::ScalableTag<float> d;
  const std::size_t lanes = hn::Lanes(d);
  auto low = hn::Set(d, values[0]);
  auto high = low;
  std::size_t i = 0;
  for (; i + 2 * lanes <= count; i += 2 * lanes) {
    const auto first = hn::LoadU(d, values + i);
    const auto second = hn::LoadU(d, values + i + lanes);
    low = hn::Min(low, hn::Min(first, second));
    high = hn::Max(high, hn::Max(first, second));
  }
  *least = hn::GetLane(hn::MinOfLanes(d, low));
  *most = hn::GetLane(hn::MaxOfLanes(d, high));
  for (; i < count; ++i) {
    *least = std::min(*least, values[i]);
    *most = std::max(*most, values[i]);
  }
}

void quantize8(MinMaxGrid grid, const float* values, std::size_t count, std::uint8_t* codes) {
  for_lanes(count, [=](auto d, std::size_t i) HWY_ATTR {
    prefetch(codes, i + kChunk);
    const hn::RebindToSigned<decltype(d)> integers;
    const hn::Rebind<std::uint8_t, decltype(d)> bytes;
    const auto value = hn::Clamp(hn::LoadU(d, values + i), hn::Set(d, -MinMaxGrid::kLimit),
                                 hn::Set(d, MinMaxGrid::kLimit));
    const auto level = hn::Round(hn::Mul(value, hn::Set(d, grid.scale)));
    const auto code =
        hn::Clamp(hn::Sub(level, hn::Set(d, grid.lowest)), hn::Zero(d), hn::Set(d, grid.top));
    hn::StoreU(hn::DemoteTo(bytes, hn::ConvertTo(integers, code)), bytes, codes + i);
  });
}

void add8(MinMaxGrid grid, const std::uint8_t* codes, std::size_t count, float* target,
          std::size_t ahead) {
  for_lanes(count, [=](auto d, std::size_t i) HWY_ATTR {
    prefetch(codes, i + kChunk);
    prefetch(target, i + ahead);
    const hn::RebindToSigned<decltype(d)> integers;
    const hn::Rebind<std::uint8_t, decltype(d)> bytes;
    const auto code = hn::ConvertTo(d, hn::PromoteTo(integers, hn::LoadU(bytes, codes + i)));
    const auto value = hn::Div(hn::Add(code, hn::Set(d, grid.lowest)), hn::Set(d, grid.scale));
    hn::StoreU(hn::Add(hn::LoadU(d, target + i), value), d, target + i);
  });
}

void quantize4(MinMaxGrid grid, const float* values, std::size_t count, std::uint8_t* packed) {
  std::array<std::uint8_t, kChunk + 1> codes;
  for (std::size_t done = 0; done < count; done += kChunk) {
    const std::size_t size = std::min(kChunk, count - done);
    quantize8(grid, values + done, size, codes.data());
    codes[size] = 0;
    for (std::size_t i = 0; i < (size + 1) / 2; ++i) {
      packed[done / 2 + i] = static_cast<std::uint8_t>(codes[2 * i] | (codes[2 * i + 1] << 4));
    }
  }
}

void add4(MinMaxGrid grid, const std::uint8_t* packed, std::size_t count, float* target,
          std::size_t ahead) {
  std::array<std::uint8_t, kChunk> codes;
  for (std::size_t done = 0; done < count; done += kChunk) {
    const std::size_t size = std::min(kChunk, count - done);
    for (std::size_t i = 0; i < (size + 1) / 2; ++i) {
      codes[2 * i] = packed[done / 2 + i] & 15;
      codes[2 * i + 1] = packed[done / 2 + i] >> 4;
    }
    add8(grid, codes.data(), size, target + done, ahead);
  }
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(find_range);
HWY_EXPORT(quantize8);
HWY_EXPORT(quantize4);
HWY_EXPORT(add8);
HWY_EXPORT(add4);

class MinMax final : public BlockCodec {
 public:
  explicit MinMax(int bits) : bits_(bits), top_(static_cast<float>((1 << bits) - 1)) {}

  std::size_t max_bytes(std::size_t count) const override {
    return MinMaxGrid::kHeaderBytes + (count * bits_ + 7) / 8;
  }

  std::size_t encode(std::span<const float> values, std::byte* out) const override {
    float least = 0;
    float most = 0;
    HWY_DYNAMIC_DISPATCH(find_range)(values.data(), values.size(), &least, &most);
    if (least == 0 && most == 0) return 0;
    // Which of 0 and -0 is the least depends on the SIMD target. Adding 0 makes both the same.
    least = std::clamp(least, -MinMaxGrid::kLimit, MinMaxGrid::kLimit) + 0.0F;
    most = std::clamp(most, -MinMaxGrid::kLimit, MinMaxGrid::kLimit) + 0.0F;
    store(out, least);
    store(out + sizeof(float), most);
    const auto quantize =
        bits_ == 8 ? HWY_DYNAMIC_DISPATCH(quantize8) : HWY_DYNAMIC_DISPATCH(quantize4);
    quantize({least, most, top_}, values.data(), values.size(),
             reinterpret_cast<std::uint8_t*>(out + MinMaxGrid::kHeaderBytes));
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < max_bytes(count)) return std::nullopt;
    const auto least = load<float>(bytes.data());
    const auto most = load<float>(bytes.data() + sizeof(float));
    const bool sound = -MinMaxGrid::kLimit <= least && least <= most && most <= MinMaxGrid::kLimit;
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const override {
    const auto add = bits_ == 8 ? HWY_DYNAMIC_DISPATCH(add8) : HWY_DYNAMIC_DISPATCH(add4);
    add({load<float>(block), load<float>(block + sizeof(float)), top_},
        reinterpret_cast<const std::uint8_t*>(block + MinMaxGrid::kHeaderBytes), target.size(),
        target.data(), ahead);
    return max_bytes(target.size());
  }

 private:
  int bits_;
  float top_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_minmax8(CodecSpec& /*spec*/) {
  return std::make_unique<MinMax>(8);
}

std::unique_ptr<BlockCodec> make_minmax4(CodecSpec& /*spec*/) {
  return std::make_unique<MinMax>(4);
}

}  // namespace rumor
#endif
