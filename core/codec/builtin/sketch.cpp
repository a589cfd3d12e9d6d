// sketch hashes values into cells. A block is its key, and then each row's cells as float32.
//
// By default it draws a new hash and new signs for each block and round, and sends cell means. Each
// row is then a projection, so the error of the rows' mean is smaller than the input.
// `estimator=fgc` follows SK-Gradient. It uses one fixed hash, sends cell sums, and decodes a value
// as the median over the rows of its cell minus the mean cell.

#include <numeric>

#include "core/backend/cpu/loops.h"
#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"
#include "core/util/text.h"

namespace rumor {
namespace {

class Sketch final : public BlockCodec {
 public:
  static constexpr std::int64_t kMaxRows = 15;

  Sketch(CodecTraits traits, Kernel kernel, bool fgc)
      : BlockCodec(std::move(traits)), kernel_(kernel), fgc_(fgc) {}

  std::size_t max_bytes(std::size_t count) const override {
    return sizeof(std::uint32_t) + kernel_.rows * cells_of(count) * sizeof(float);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    const std::uint32_t key = fgc_ ? 0 : context.key;
    store(out, key);
    std::byte* next = out + sizeof key;
    Room<float> sums(2 * cells_of(values.size()));
    for (std::uint32_t number = 0; number < kernel_.rows; ++number) {
      const SketchRow row(key, number, values.size(), kernel_.fold);
      std::ranges::fill(sums.all(), 0.0F);
      cpu::fold_into(values, row, !fgc_, sums.data());
      float* cells = sums.data();
      for (std::uint32_t cell = 0; cell < row.cells; ++cell) {
        cells[cell] = (cells[cell] + cells[cell + row.cells]) / (fgc_ ? 1 : row.load(cell));
      }
      std::memcpy(next, cells, row.cells * sizeof(float));
      next += row.cells * sizeof(float);
    }
    return max_bytes(values.size());
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    const bool sound = bytes.size() >= max_bytes(count) &&
                       are_within(&bytes[4], kernel_.rows * cells_of(count), 0x1p120F);
    return sound ? std::optional(max_bytes(count)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t ahead) const override {
    if (fgc_) {
      add_medians(block, target);
    } else if (kernel_.rows == 1) {
      add_row(block, 0, target, ahead);
    } else {
      Room<float> sums(target.size());
      std::ranges::fill(sums.all(), -0.0F);
      for (std::uint32_t row = 0; row < kernel_.rows; ++row) add_row(block, row, sums.all(), 0);
      const auto rows = static_cast<float>(kernel_.rows);
      for (std::size_t i = 0; i < target.size(); ++i) target[i] += sums[i] / rows;
    }
    return max_bytes(target.size());
  }

  // This factor keeps the expected norm of the block, if there is one row.
  float gain(std::size_t count) const override {
    return fgc_ ? 1 : std::sqrt(static_cast<float>(count) / static_cast<float>(cells_of(count)));
  }

  std::optional<Kernel> kernel(std::uint64_t /*round*/) const override {
    return fgc_ ? std::nullopt : std::optional(kernel_);
  }

 private:
  std::size_t cells_of(std::size_t count) const {
    return (count + kernel_.fold - 1) / kernel_.fold;
  }

  // Writes two copies of the row's cells to `cells`.
  SketchRow read_row(const std::byte* block, std::uint32_t number, std::size_t count,
                     float* cells) const {
    const SketchRow row(load<std::uint32_t>(block), number, count, kernel_.fold);
    const std::size_t bytes = row.cells * sizeof(float);
    for (float* to : {cells, cells + row.cells}) std::memcpy(to, block + 4 + number * bytes, bytes);
    return row;
  }

  void add_row(const std::byte* block, std::uint32_t number, std::span<float> target,
               std::size_t ahead) const {
    Room<float> cells(2 * cells_of(target.size()));
    const SketchRow row = read_row(block, number, target.size(), cells.data());
    cpu::unfold_into(cells.data(), row, target, ahead);
  }

  void add_medians(const std::byte* block, std::span<float> target) const {
    const std::size_t rows = kernel_.rows;
    Room<float> cells(2 * cells_of(target.size()));
    Room<float> estimates(rows * target.size());
    for (std::uint32_t number = 0; number < rows; ++number) {
      const SketchRow row = read_row(block, number, target.size(), cells.data());
      const auto mean = static_cast<float>(
          std::accumulate(cells.data(), cells.data() + row.cells, 0.0) / row.cells);
      for (std::uint32_t i = 0; i < row.count; ++i) {
        estimates[i * rows + number] = cells[row.cell(i)] - mean + 0.0F;
      }
    }
    for (std::size_t i = 0; i < target.size(); ++i) {
      const auto own = estimates.all().subspan(i * rows, rows);
      std::ranges::sort(own);
      target[i] += (own[(rows - 1) / 2] + own[rows / 2]) / 2;
    }
  }

  Kernel kernel_;
  bool fgc_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_sketch(CodecSpec& spec) {
  const Kernel kernel = {
      .kind = Kernel::kSketch,
      .fold = static_cast<std::uint32_t>(spec.take_integer("ratio", 32, 1, 1 << 20)),
      .rows = static_cast<std::uint32_t>(spec.take_integer("rows", 1, 1, Sketch::kMaxRows))};
  const bool fgc = spec.take_choice("estimator", {"mean", "fgc"}) == "fgc";
  // A residual would grow without end under fgc, whose error is larger than its input.
  const bool residual = !fgc && spec.take_flag("residual");
  return std::make_unique<Sketch>(
      CodecTraits{.origin = "SK-Gradient",
                  .bits = cat(32.0 * kernel.rows / kernel.fold),
                  .gamma = fgc ? 0 : 0.64 / kernel.fold,
                  .instead = "sketch",
                  .memory = residual ? CodecTraits::Memory::kResidual : CodecTraits::Memory::kNone,
                  .combine = CodecTraits::Combine::kLinear},
      kernel, fgc);
}

}  // namespace rumor
