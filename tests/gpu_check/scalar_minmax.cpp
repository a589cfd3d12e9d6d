// minmax8 and minmax4 without Highway, for a machine that has only nvcc.

#include <algorithm>

#include "core/bytes.h"
#include "core/codec.h"
#include "core/codecs/minmax_grid.h"

namespace rumor {
namespace {

class ScalarMinMax final : public BlockCodec {
 public:
  explicit ScalarMinMax(unsigned bits) : bits_(bits), top_((1U << bits) - 1) {}

  std::size_t max_bytes(std::size_t count) const override {
    return MinMaxGrid::kHeaderBytes + (count * bits_ + 7) / 8;
  }

  std::size_t encode(std::span<const float> values, std::byte* out) const override {
    const auto [least, most] = std::ranges::minmax(values);
    if (least == 0 && most == 0) return 0;
    std::fill_n(out, max_bytes(values.size()), std::byte{0});
    store(out, limited(least) + 0.0F);
    store(out + sizeof(float), limited(most) + 0.0F);
    const MinMaxGrid grid = grid_of(out);
    for (std::size_t i = 0; i < values.size(); ++i) {
      const float level = std::rint(limited(values[i]) * grid.scale);
      const auto code = static_cast<unsigned>(std::clamp(level - grid.lowest, 0.0F, grid.top));
      out[MinMaxGrid::kHeaderBytes + i * bits_ / 8] |=
          static_cast<std::byte>(code << (i * bits_ % 8));
    }
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    return bytes.size() < max_bytes(count) ? std::nullopt : std::optional(max_bytes(count));
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const MinMaxGrid grid = grid_of(block);
    for (std::size_t i = 0; i < target.size(); ++i) {
      const auto byte = std::to_integer<unsigned>(block[MinMaxGrid::kHeaderBytes + i * bits_ / 8]);
      target[i] += (static_cast<float>(byte >> (i * bits_ % 8) & top_) + grid.lowest) / grid.scale;
    }
    return max_bytes(target.size());
  }

 private:
  static float limited(float value) {
    return std::clamp(value, -MinMaxGrid::kLimit, MinMaxGrid::kLimit);
  }

  MinMaxGrid grid_of(const std::byte* block) const {
    return {load<float>(block), load<float>(block + sizeof(float)), static_cast<float>(top_)};
  }

  unsigned bits_;
  unsigned top_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_minmax8(CodecSpec& /*spec*/) {
  return std::make_unique<ScalarMinMax>(8);
}
std::unique_ptr<BlockCodec> make_minmax4(CodecSpec& /*spec*/) {
  return std::make_unique<ScalarMinMax>(4);
}

}  // namespace rumor
