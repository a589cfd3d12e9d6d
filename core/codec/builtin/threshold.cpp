// threshold sends the values whose magnitude exceeds a fixed number.

#include <memory>

#include "core/backend/cpu/loops.h"
#include "core/codec/builtin/sparse.h"

namespace rumor {
namespace {

class Threshold final : public SparseCodec {
 public:
  explicit Threshold(float threshold)
      : SparseCodec({.origin = "GRACE", .bits = "34 to 48 per kept value", .gamma = 0.2}),
        threshold_(threshold) {}

 private:
  std::size_t most_kept(std::size_t count) const override { return count; }

  std::size_t pick(std::span<const float> values, const BlockContext& /*context*/,
                   std::uint32_t* indices) const override {
    return cpu::list_reaching(values, magnitude_bits(threshold_) + 1, indices);
  }

  float threshold_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_threshold(CodecSpec& spec) {
  return std::make_unique<Threshold>(spec.take_number("threshold", 0.01, 0, 1e20));
}

}  // namespace rumor
