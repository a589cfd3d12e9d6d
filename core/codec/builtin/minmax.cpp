// minmax8, minmax4 and minmax3 are Bagua's MinMaxUInt8, clamped at both ends, with 8, 4 or 3 bits
// per value.

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class MinMax final : public BlockCodec {
 public:
  MinMax(CodecTraits traits, unsigned bits) : BlockCodec(std::move(traits)), bits_(bits) {}

  std::size_t max_bytes(std::size_t count) const override {
    return sizeof(Range) + bytes_for(count * bits_);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    const Range range = cpu::find_range(values);
    if (range.is_zero()) return 0;
    store(out, range.sent());
    cpu::pack_grid(values, grid_of(out), bits_, out + sizeof(Range));
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < max_bytes(count)) return std::nullopt;
    const auto [least, most] = load<Range>(bytes.data());
    const bool sound = -kValueLimit <= least && least <= most && most <= kValueLimit;
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const override {
    return unpack(block, {target, ahead});
  }

  std::size_t decode(const std::byte* block, std::span<float> target) const override {
    return unpack(block, {target, kDefaultBlock, true});
  }

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const override {
    if (bits_ == 8) return Kernel{Kernel::kMinMax8};
    return Kernel{bits_ == 4 ? Kernel::kMinMax4 : Kernel::kMinMax3};
  }

 private:
  std::size_t unpack(const std::byte* block, cpu::Sink sink) const {
    cpu::add_grid(block + sizeof(Range), grid_of(block), bits_, sink);
    return max_bytes(sink.target.size());
  }

  MinMaxGrid grid_of(const std::byte* block) const { return {load<Range>(block), bits_}; }

  unsigned bits_;
};

}  // namespace

// Under allreduce this is Bagua's ByteGrad, which keeps no memory.
std::unique_ptr<BlockCodec> make_minmax8(CodecSpec& /*spec*/) {
  return std::make_unique<MinMax>(CodecTraits{.origin = "Bagua",
                                              .bits = "8",
                                              .fine = true,
                                              .gamma = 1,
                                              .memory = CodecTraits::Memory::kNone,
                                              .combine = CodecTraits::Combine::kRecode},
                                  8);
}

std::unique_ptr<BlockCodec> make_minmax4(CodecSpec& /*spec*/) {
  return std::make_unique<MinMax>(
      CodecTraits{.origin = "Bagua", .bits = "4", .fine = true, .gamma = 1}, 4);
}

std::unique_ptr<BlockCodec> make_minmax3(CodecSpec& /*spec*/) {
  return std::make_unique<MinMax>(CodecTraits{.origin = "Bagua", .bits = "3", .gamma = 1}, 3);
}

}  // namespace rumor
