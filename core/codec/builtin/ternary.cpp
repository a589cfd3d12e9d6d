// The codecs that send +level, -level or zero in two bits: MXNet's twobit, and TernGrad (Wen et
// al., 2017). A block starts with its level, unless the option `threshold` fixes it.

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"

namespace rumor {
namespace {

class Ternary : public BlockCodec {
 public:
  Ternary(CodecTraits traits, Kernel kernel) : BlockCodec(std::move(traits)), kernel_(kernel) {}

  std::size_t max_bytes(std::size_t count) const final { return header() + bytes_for(2 * count); }

  // No encoder writes the code 01.
  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const final {
    if (!measure_scaled(bytes, max_bytes(count), header() / sizeof(float))) return std::nullopt;
    std::byte strays{};
    for (const std::byte codes : bytes.subspan(header(), bytes_for(2 * count))) {
      strays |= codes & ~(codes >> 1);
    }
    return (strays & std::byte{0x55}) == std::byte{} ? std::optional(max_bytes(count))
                                                     : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const final {
    return unpack(block, {target, ahead});
  }

  std::size_t decode(const std::byte* block, std::span<float> target) const final {
    return unpack(block, {target, kDefaultBlock, true});
  }

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const final { return kernel_; }

 protected:
  std::size_t unpack(const std::byte* block, cpu::Sink sink) const {
    const float level = header() == 0 ? kernel_.threshold : load<float>(block);
    cpu::add_ternary(block + header(), level, sink);
    return max_bytes(sink.target.size());
  }

  std::size_t header() const { return kernel_.threshold > 0 ? 0 : sizeof(float); }

  const Kernel kernel_;
};

class TwoBit final : public Ternary {
 public:
  using Ternary::Ternary;

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    float threshold = kernel_.threshold;
    if (threshold == 0) {
      const Range range = cpu::find_range(values);
      if (range.is_zero()) return 0;
      threshold = twobit_threshold(cpu::sum(values, {Term::kMagnitude}),
                                   static_cast<float>(values.size()), range.peak());
      store(out, threshold);
    }
    return cpu::pack_ternary(values, threshold, out + header()) ? max_bytes(values.size()) : 0;
  }
};

class TernGrad final : public Ternary {
 public:
  TernGrad(CodecTraits traits, Kernel kernel, bool shared)
      : Ternary(std::move(traits), kernel), shared_(shared) {}

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    TernScale scale = scale_of(values);
    if (scale.bound == 0) return 0;
    if (context.agreed.empty()) {
      cpu::pack_random_ternary(values, scale.bound, context.key, out + header());
    } else {
      // The peers share one level, but each still clips its values at its own bound.
      Room<float> clipped(values.size());
      std::ranges::transform(values, clipped.data(),
                             [&](float it) { return std::clamp(it, -scale.bound, scale.bound); });
      scale.level = std::max(limited(context.agreed[0]), scale.bound);
      cpu::pack_random_ternary(clipped.all(), scale.level, context.key, out + header());
    }
    store(out, scale.level);
    return max_bytes(values.size());
  }

  std::size_t proposal_size(std::size_t /*count*/, std::size_t /*rows*/) const override {
    return shared_ ? 1 : 0;
  }

  void propose(std::span<const float> values, const BlockContext& /*context*/,
               std::span<float> proposal) const override {
    proposal[0] = scale_of(values).bound;
  }

 private:
  TernScale scale_of(std::span<const float> values) const {
    const Range range = cpu::find_range(values);
    if (range.is_zero()) return {};
    return tern_scale(kernel_, range, static_cast<float>(values.size()),
                      [&](Term term) { return cpu::sum(values, term); });
  }

  bool shared_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_twobit(CodecSpec& spec) {
  const double threshold = spec.take_number("threshold", 0, 0, 1e20);
  if (threshold > 0 && threshold < 1e-30) spec.refuse("threshold must be 0, or at least 1e-30.");
  return std::make_unique<TwoBit>(
      CodecTraits{.origin = "MXNet", .bits = "2", .gamma = 0.5},
      Kernel{.kind = Kernel::kTwoBit, .threshold = static_cast<float>(threshold)});
}

std::unique_ptr<BlockCodec> make_terngrad(CodecSpec& spec) {
  const Kernel kernel = {.kind = Kernel::kTernGrad,
                         .clip = static_cast<float>(spec.take_number("clip", 2.5, 0, 1000)),
                         .shrinks = spec.use() == CodecUse::kKeepError};
  const bool shared = spec.take_flag("shared");
  if (shared && spec.use() != CodecUse::kGradients) {
    spec.refuse("peers can share a scale only under the algorithm allreduce.");
  }
  return std::make_unique<TernGrad>(CodecTraits{.origin = "TernGrad",
                                                .bits = "2",
                                                .gamma = 0.3,
                                                .memory = CodecTraits::Memory::kNone,
                                                .agrees_on_maximum = true},
                                    kernel, shared);
}

}  // namespace rumor
