// adaq (Dryden et al., 2016) replaces the largest values of each sign by their mean. A block is the
// two means, an IndexList, and one bit per index, which is set if that value is negative.

#include "core/codec/builtin/packing.h"
#include "core/codec/builtin/sparse.h"

namespace rumor {
namespace {

class Adaq final : public BlockCodec {
 public:
  explicit Adaq(double ratio)
      : BlockCodec({.origin = "GRACE",
                    .bits = "10 a kept value",
                    .gamma = std::min(2.5 * ratio, 0.4 * std::sqrt(ratio))}),
        ratio_(ratio) {}

  std::size_t max_bytes(std::size_t count) const override {
    return kHeader + IndexList::max_bytes(most_kept(count), count) + bytes_for(most_kept(count));
  }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    Room<std::uint32_t> positives(values.size());
    Room<std::uint32_t> negatives(values.size());
    const Indices high = pick_side(values, 1, positives.data(), out);
    const Indices low = pick_side(values, -1, negatives.data(), out + sizeof(float));
    if (high.empty() && low.empty()) return 0;
    Room<std::uint32_t> both(high.size() + low.size());
    std::ranges::merge(high, low, both.data());
    BitWriter signs(IndexList::write(both.all(), values.size(), out + kHeader));
    for (const std::uint32_t index : both.all()) signs.put(values[index] < 0 ? 1 : 0, 1);
    return signs.finish() - out;
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < kHeader) return std::nullopt;
    const auto list = IndexList::check(bytes.subspan(kHeader), count, most_kept(count));
    return list ? measure_scaled(bytes, size_with(*list), 2) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const auto means = load<std::array<float, 2>>(block);
    const IndexList list = IndexList::open(block + kHeader, target.size());
    Room<std::uint32_t> indices(list.kept);
    list.read(indices.data());
    BitReader signs(block + kHeader + list.bytes);
    for (const std::uint32_t index : indices.all()) target[index] += means[signs.get(1)];
    return size_with(list);
  }

 private:
  static constexpr std::size_t kHeader = 2 * sizeof(float);

  static std::size_t size_with(const IndexList& list) {
    return kHeader + list.bytes + bytes_for(list.kept);
  }

  // At least one value of each sign is kept.
  std::size_t most_kept(std::size_t count) const {
    return std::min(count, kept_values(ratio_, count) + 2);
  }

  Indices pick_side(std::span<const float> values, float sign, std::uint32_t* indices,
                    std::byte* mean) const {
    Room<float> side(values.size());
    std::ranges::transform(values, side.data(), [=](float v) { return sign * v > 0 ? v : 0; });
    const std::size_t count = std::ranges::count_if(side.all(), [](float v) { return v != 0; });
    const Indices picked(indices, pick_largest(side.all(), kept_values(ratio_, count), indices));
    double sum = 0;
    for (const std::uint32_t index : picked) sum += limited(values[index]);
    store(mean, static_cast<float>(picked.empty() ? 0 : sum / static_cast<double>(picked.size())));
    return picked;
  }

  double ratio_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_adaq(CodecSpec& spec) {
  return std::make_unique<Adaq>(take_ratio(spec));
}

}  // namespace rumor
