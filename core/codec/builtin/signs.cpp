// The codecs that send one bit per value. A value decodes to its sign times a scale. For sign, the
// scale is the block's mean magnitude. For onebit, it is the mean magnitude of the values with that
// sign. For signsgd and signum, it is 1. Zero counts as positive.

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class Signs final : public BlockCodec {
 public:
  /// `scales` is how many floats a block starts with.
  Signs(CodecTraits traits, std::size_t scales) : BlockCodec(std::move(traits)), scales_(scales) {}

  std::size_t max_bytes(std::size_t count) const override { return header() + bytes_for(count); }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    if (scales_ == 1) {
      store(out, cpu::sum(values, {Term::kMagnitude}) / static_cast<float>(values.size()));
    }
    if (scales_ == 2) store(out, means_by_sign(values));
    cpu::pack_signs(values, out + header());
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    return measure_scaled(bytes, max_bytes(count), scales_);
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const override {
    return unpack(block, {target, ahead});
  }

  std::size_t decode(const std::byte* block, std::span<float> target) const override {
    return unpack(block, {target, kDefaultBlock, true});
  }

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const override {
    return scales_ == 1 ? std::optional(Kernel{Kernel::kSign}) : std::nullopt;
  }

 private:
  std::size_t unpack(const std::byte* block, cpu::Sink sink) const {
    const float positive = scales_ == 0 ? 1 : load<float>(block);
    const float negative = scales_ == 2 ? load<float>(block + sizeof(float)) : -positive;
    cpu::add_signs(block + header(), positive, negative, sink);
    return max_bytes(sink.target.size());
  }

  std::size_t header() const { return scales_ * sizeof(float); }

  static std::array<float, 2> means_by_sign(std::span<const float> values) {
    Room<float> side(values.size());
    const auto mean_of = [&](float sign, std::size_t count) {
      std::ranges::transform(values, side.data(), [=](float v) { return sign * v > 0 ? v : 0; });
      return count == 0 ? 0 : cpu::sum(side.all(), {Term::kPlain}) / static_cast<float>(count);
    };
    const std::size_t negatives = std::ranges::count_if(values, [](float v) { return v < 0; });
    return {mean_of(1, values.size() - negatives), mean_of(-1, negatives)};
  }

  std::size_t scales_;
};

std::unique_ptr<BlockCodec> make_vote(CodecTraits::Memory memory, double momentum) {
  return std::make_unique<Signs>(CodecTraits{.origin = "GRACE",
                                             .bits = "1",
                                             .instead = "sign",
                                             .memory = memory,
                                             .momentum = static_cast<float>(momentum),
                                             .combine = CodecTraits::Combine::kVote},
                                 0);
}

}  // namespace

std::unique_ptr<BlockCodec> make_sign(CodecSpec& /*spec*/) {
  return std::make_unique<Signs>(CodecTraits{.origin = "GRACE", .bits = "1", .gamma = 0.45}, 1);
}

std::unique_ptr<BlockCodec> make_onebit(CodecSpec& /*spec*/) {
  return std::make_unique<Signs>(CodecTraits{.origin = "GRACE", .bits = "1", .gamma = 0.45}, 2);
}

std::unique_ptr<BlockCodec> make_signsgd(CodecSpec& /*spec*/) {
  return make_vote(CodecTraits::Memory::kNone, 0);
}

std::unique_ptr<BlockCodec> make_signum(CodecSpec& spec) {
  return make_vote(CodecTraits::Memory::kMomentum, spec.take_number("momentum", 0.9, 0, 0.999));
}

}  // namespace rumor
