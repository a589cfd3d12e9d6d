// randomk sends values at random positions. A block is its key, and then the values at the distinct
// positions that the key draws.

#include <cfloat>

#include "core/codec/builtin/packing.h"
#include "core/codec/builtin/sparse.h"

namespace rumor {
namespace {

class RandomK final : public BlockCodec {
 public:
  RandomK(double ratio, bool residual)
      : BlockCodec(
            {.origin = "GRACE",
             .bits = "32 a kept value",
             .gamma = 0.64 * ratio,
             .memory = residual ? CodecTraits::Memory::kResidual : CodecTraits::Memory::kNone,
             .combine = CodecTraits::Combine::kLinear}),
        ratio_(ratio) {}

  std::size_t max_bytes(std::size_t count) const override {
    return sizeof(std::uint32_t) + kept_values(ratio_, count) * sizeof(float);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    store(out, context.key);
    for_positions(context.key, values.size(),
                  [&](std::size_t index, std::size_t at) { store(out + at, values[index]); });
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    const bool sound = bytes.size() >= max_bytes(count) &&
                       are_within(&bytes[4], kept_values(ratio_, count), FLT_MAX);
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    for_positions(
        load<std::uint32_t>(block), target.size(),
        [&](std::size_t index, std::size_t at) { target[index] += load<float>(block + at); });
    return max_bytes(target.size());
  }

  // This factor keeps the expected norm of the block.
  float gain(std::size_t count) const override {
    return std::sqrt(static_cast<float>(count) / static_cast<float>(kept_values(ratio_, count)));
  }

 private:
  // Draws the positions by Floyd's algorithm, and calls `use(position, offset of its value in the
  // block)`.
  template <typename Use>
  void for_positions(std::uint32_t key, std::size_t count, const Use& use) const {
    Room<std::uint8_t> taken(bytes_for(count));
    std::ranges::fill(taken.all(), 0);
    std::size_t at = 0;
    for (std::uint32_t last = count - kept_values(ratio_, count); last < count; ++last) {
      std::uint32_t index = draw_below(key, last, last + 1);
      if ((taken[index / 8] >> (index % 8) & 1) != 0) index = last;
      taken[index / 8] |= 1U << (index % 8);
      use(index, at += sizeof(float));
    }
  }

  double ratio_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_randomk(CodecSpec& spec) {
  const double ratio = take_ratio(spec);
  return std::make_unique<RandomK>(ratio, spec.take_flag("residual"));
}

}  // namespace rumor
