// qsgd (Alistarh et al., 2017) rounds without bias to a multiple of the block's norm / levels. A
// block is the norm, and then each value's multiple + levels.

#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"
#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::size_t kQsgdBlock = 128;

// The paper's bound on the variance, divided by the squared norm.
double qsgd_variance(double count, double levels) {
  return std::min(count / (levels * levels), std::sqrt(count) / levels);
}

class Qsgd final : public BlockCodec {
 public:
  Qsgd(CodecTraits traits, std::uint32_t levels, bool shrinks)
      : BlockCodec(std::move(traits)),
        levels_(levels),
        width_(std::bit_width(2 * levels)),
        shrinks_(shrinks) {}

  std::size_t max_bytes(std::size_t count) const override {
    return sizeof(float) + bytes_for(count * width_);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    double squares = 0;
    for (const float value : values) squares += double{limited(value)} * limited(value);
    if (squares == 0) return 0;
    const double norm = std::sqrt(squares);
    const double per_unit = levels_ / norm;
    const double variance = qsgd_variance(static_cast<double>(values.size()), levels_);
    store(out, static_cast<float>(shrinks_ ? norm / (1 + variance) : norm));
    BitWriter writer(out + sizeof(float));
    for (std::uint32_t i = 0; i < values.size(); ++i) {
      const double exact = std::abs(limited(values[i])) * per_unit;
      const std::uint32_t level =
          std::min(levels_, static_cast<std::uint32_t>(exact + draw_uniform(context.key, i)));
      const std::uint32_t negative = 0U - static_cast<std::uint32_t>(values[i] < 0);
      writer.put(levels_ + ((level ^ negative) - negative), width_);
    }
    return writer.finish() - out;
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    return measure_scaled(bytes, max_bytes(count), 1);
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const auto levels = static_cast<float>(levels_);
    const float step = load<float>(block) / levels;
    BitReader reader(block + sizeof(float));
    for (float& value : target) value += (static_cast<float>(reader.get(width_)) - levels) * step;
    return max_bytes(target.size());
  }

 private:
  std::uint32_t levels_;
  unsigned width_;
  bool shrinks_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_qsgd(CodecSpec& spec) {
  const auto levels = static_cast<std::uint32_t>(spec.take_integer("levels", 127, 1, 32'767));
  const auto block = static_cast<std::size_t>(spec.take_integer("block", kQsgdBlock, 1, 1 << 30));
  const double variance = qsgd_variance(static_cast<double>(block), levels);
  const bool fine = levels >= 64 && variance < 0.15;
  return std::make_unique<Qsgd>(CodecTraits{.origin = "GRACE",
                                            .bits = cat(std::bit_width(2 * levels)),
                                            .block = block,
                                            .block_is_fixed = true,
                                            .fine = fine,
                                            .gamma = fine ? 1 : 0.64 / (1 + variance),
                                            .memory = CodecTraits::Memory::kNone},
                                levels, spec.use() == CodecUse::kKeepError);
}

}  // namespace rumor
