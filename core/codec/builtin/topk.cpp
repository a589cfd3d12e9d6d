// topk sends the largest magnitudes. dgc (Deep Gradient Compression, Lin et al., 2018) finds them
// by a threshold from a sample, and has its own memory.

#include "core/backend/cpu/loops.h"
#include "core/codec/builtin/packing.h"
#include "core/codec/builtin/sparse.h"

namespace rumor {
namespace {

// During the `warmup` rounds, the ratio falls from a quarter to its final value, by the same factor
// in each round.
struct Sparsity {
  explicit Sparsity(CodecSpec& spec)
      : ratio(take_ratio(spec)), warmup(spec.take_integer("warmup", 0, 0, 1'000'000'000)) {}

  double at(std::uint64_t round) const {
    constexpr double kFirst = 0.25;
    if (round >= warmup || ratio >= kFirst) return ratio;
    const double done = static_cast<double>(round) / static_cast<double>(warmup);
    return std::min(kFirst, kFirst * std::pow(ratio / kFirst, done));
  }

  double ratio;
  std::uint64_t warmup;
};

class TopK : public SparseCodec {
 public:
  TopK(CodecTraits traits, Sparsity sparsity)
      : SparseCodec(std::move(traits)), sparsity_(sparsity) {}

  std::optional<Kernel> kernel(std::uint64_t round) const override {
    return Kernel{.kind = Kernel::kTopK, .ratio = sparsity_.at(round)};
  }

 protected:
  std::size_t kept_at(std::uint64_t round, std::size_t count) const {
    return kept_values(sparsity_.at(round), count);
  }

 private:
  std::size_t most_kept(std::size_t count) const final { return kept_at(0, count); }

  std::size_t pick(std::span<const float> values, const BlockContext& context,
                   std::uint32_t* indices) const override {
    return pick_largest(values, kept_at(context.round, values.size()), indices);
  }

  Sparsity sparsity_;
};

class Dgc final : public TopK {
 public:
  using TopK::TopK;

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const override { return std::nullopt; }

 private:
  // This lowers the sample's cut until enough values reach it, and then sends the largest of those.
  std::size_t pick(std::span<const float> values, const BlockContext& context,
                   std::uint32_t* indices) const override {
    constexpr std::size_t kLeastSample = 1024;
    constexpr int kTries = 10;
    const std::size_t kept = kept_at(context.round, values.size());
    if (values.size() <= kLeastSample) return pick_largest(values, kept, indices);
    Room<float> sample(std::max(kLeastSample, values.size() / 100));
    for (std::uint32_t i = 0; float& value : sample.all()) {
      value = values[draw_below(context.key, i++, values.size())];
    }
    auto cut = std::bit_cast<float>(
        find_cut(kept_at(context.round, sample.all().size()),
                 [&](std::uint32_t bits) { return cpu::count_reaching(sample.all(), bits); }));
    for (int tries = 0;; ++tries, cut = tries < kTries ? 0.7F * cut : 0) {
      const std::size_t found =
          cpu::list_reaching(values, std::max(magnitude_bits(cut), 1U), indices);
      if (found >= kept || cut == 0) return keep_largest(values, kept, {indices, found});
    }
  }
};

constexpr const char* kTopKBits = "41 a kept value";

}  // namespace

std::unique_ptr<BlockCodec> make_topk(CodecSpec& spec) {
  const Sparsity sparsity(spec);
  const bool whole = spec.take_choice("scope", {"block", "tensor"}) == "tensor";
  const double gamma = std::min(2.5 * sparsity.ratio, std::sqrt(sparsity.ratio) / 2);
  return std::make_unique<TopK>(CodecTraits{.origin = "GRACE",
                                            .bits = kTopKBits,
                                            .block = whole ? 0 : kDefaultBlock,
                                            .block_is_fixed = whole,
                                            .gamma = gamma},
                                sparsity);
}

std::unique_ptr<BlockCodec> make_dgc(CodecSpec& spec) {
  const Sparsity sparsity(spec);
  const auto momentum = static_cast<float>(spec.take_number("momentum", 0.9, 0, 0.999));
  return std::make_unique<Dgc>(CodecTraits{.origin = "GRACE",
                                           .bits = kTopKBits,
                                           .block = 0,
                                           .instead = "topk",
                                           .memory = CodecTraits::Memory::kDgc,
                                           .momentum = momentum},
                               sparsity);
}

}  // namespace rumor
