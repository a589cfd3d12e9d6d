// quantile (SketchML, Jiang et al., 2018) sorts values into bins of equal counts, and replaces each
// by the mean of its bin. A block is the means, and then each value's bin. Equal values share a
// bin.

#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"
#include "core/util/text.h"

namespace rumor {
namespace {

class Quantile final : public BlockCodec {
 public:
  static constexpr std::size_t kMaxBins = 256;

  // The blocks are long, because the means take 256 bytes per block.
  explicit Quantile(std::size_t bins)
      : BlockCodec({.origin = "GRACE",
                    .bits = cat(std::bit_width(bins - 1)),
                    .block = 65'536,
                    .gamma = bins >= 16 ? 0.6 : 0.3}),
        bins_(bins),
        width_(std::bit_width(bins - 1)) {}

  std::size_t max_bytes(std::size_t count) const override {
    return bins_for(count) * sizeof(float) + bytes_for(count * width_);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& /*context*/,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    const std::size_t bins = bins_for(values.size());
    std::array<float, kMaxBins> starts;
    starts.fill(INFINITY);
    Room<float> copy(values.size());
    std::ranges::copy(values, copy.data());
    find_starts(copy.all(), bins, 0, bins, starts);

    std::array<double, kMaxBins> sums{};
    std::array<double, kMaxBins> counts{};
    BitWriter writer(out + bins * sizeof(float));
    for (const float value : values) {
      std::uint32_t bin = 0;
      for (std::uint32_t step = 1U << (width_ - 1); step > 0; step /= 2) {
        bin += step * static_cast<std::uint32_t>(starts[bin + step] <= value);
      }
      sums[bin] += limited(value);
      ++counts[bin];
      writer.put(bin, width_);
    }
    for (std::size_t bin = 0; bin < bins; ++bin) {
      store(out + bin * sizeof(float), static_cast<float>(sums[bin] / std::max(counts[bin], 1.0)));
    }
    return writer.finish() - out;
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    return measure_scaled(bytes, max_bytes(count), bins_for(count));
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const std::size_t table = bins_for(target.size()) * sizeof(float);
    std::array<float, kMaxBins> means{};
    std::memcpy(means.data(), block, table);
    BitReader reader(block + table);
    for (float& value : target) value += means[reader.get(width_)];
    return max_bytes(target.size());
  }

 private:
  std::size_t bins_for(std::size_t count) const { return std::min(bins_, count); }

  // Finds the least value of each bin between `first` and `end`. The values must already be
  // partitioned at those two bins.
  static void find_starts(std::span<float> values, std::size_t bins, std::size_t first,
                          std::size_t end, std::span<float> starts) {
    if (end - first < 2) return;
    const std::size_t middle = (first + end) / 2;
    const auto start_of = [&](std::size_t bin) {
      return values.data() + bin * values.size() / bins;
    };
    std::nth_element(start_of(first), start_of(middle), start_of(end));
    starts[middle] = *start_of(middle);
    find_starts(values, bins, first, middle, starts);
    find_starts(values, bins, middle, end, starts);
  }

  std::size_t bins_;
  unsigned width_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_quantile(CodecSpec& spec) {
  return std::make_unique<Quantile>(spec.take_integer("bins", 64, 2, Quantile::kMaxBins));
}

}  // namespace rumor
