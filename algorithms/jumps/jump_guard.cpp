#include "algorithms/jumps/jump_guard.h"

#include <algorithm>
#include <bit>
#include <cfloat>
#include <cmath>
#include <numeric>

#include "core/backend/cpu/loops.h"

namespace rumor {
namespace {

// The limit is this many times the root mean square of the weights that are not zero.
constexpr double kTypicalWeights = 5;
// A model may start from tiny weights, so no change below this size is suspicious.
constexpr float kLeastLimit = 0.1F;
constexpr std::size_t kChunkValues = std::size_t{1} << 16;

}  // namespace

float largest_magnitude(std::span<const float> values) {
  if (values.empty()) return 0;
  const Range range = cpu::find_range(values);
  return std::min(std::max(-range.least, range.most), FLT_MAX);
}

Jump find_peak(const Layout& layout, std::span<const float> flat) {
  Jump peak;
  for (const std::size_t tensor : layout.weights()) {
    const TensorInfo& info = layout[tensor];
    const float size = largest_magnitude(flat.subspan(info.flat, info.count));
    if (size > peak.size) peak = {size, tensor};
  }
  return peak;
}

template <typename Visit>
void JumpGuard::visit_published(const Visit& visit) const {
  const std::size_t size = context_.layout().flat_size();
  std::vector<float> buffer(std::min(size, kChunkValues));
  for (std::size_t offset = 0; offset < size; offset += buffer.size()) {
    const auto chunk = std::span(buffer).first(std::min(buffer.size(), size - offset));
    executor_.backend().read_published(chunk, offset);
    visit(chunk, offset);
  }
}

// A peer that has just been rolled back gets no tolerance, or each try would raise its limit a
// little.
bool JumpGuard::is_intolerable(const Jump& jump) const {
  return limit_ > 0 && jump.size > (executor_.has_recent_jump() ? 1 : kTolerance) * limit_;
}

void JumpGuard::follow_weights() {
  if (!context_.options.check_jumps || !std::has_single_bit(++rounds_)) return;
  double squares = 0;
  double count = 0;
  visit_published([&](std::span<const float> chunk, std::size_t /*offset*/) {
    squares += std::transform_reduce(chunk.begin(), chunk.end(), 0.0, std::plus(),
                                     [](double value) { return value * value; });
    count += static_cast<double>(std::ssize(chunk) - std::ranges::count(chunk, 0.0F));
  });
  if (count == 0) return;
  // A block's diff adds up the steps of a whole interval.
  const auto steps = static_cast<double>(context_.schedule.interval());
  allow(static_cast<float>(
      std::min<double>(kTypicalWeights * std::sqrt(steps * squares / count), FLT_MAX)));
}

void JumpGuard::allow(float size) {
  if (context_.options.check_jumps && size > 0)
    limit_ = std::max({limit_, std::min(size, FLT_MAX), kLeastLimit});
}

void JumpGuard::allow_live() {
  if (limit_ > 0 && !executor_.backend().find_non_finite()) allow(2 * measure_live().size);
}

void JumpGuard::check_live() {
  executor_.roll_back_if_non_finite();
  if (limit_ == 0) return;
  if (const Jump jump = measure_live(); is_intolerable(jump)) executor_.roll_back(jump);
}

Jump JumpGuard::distance_from_published(std::span<float> flat) const {
  visit_published([&](std::span<const float> chunk, std::size_t offset) {
    const auto own = flat.subspan(offset, chunk.size());
    std::ranges::transform(own, chunk, own.begin(), std::minus());
  });
  return find_peak(context_.layout(), flat);
}

Jump JumpGuard::measure_live() const {
  const Bytes live = zeroed_floats(context_.layout().flat_size());
  executor_.backend().read_live(live.as<float>());
  return distance_from_published(live.as<float>());
}

}  // namespace rumor
