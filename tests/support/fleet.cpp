#include "tests/support/fleet.h"

#include <hwy/targets.h>

#include <algorithm>
#include <bit>
#include <cmath>

#include "core/tensor/dtype.h"
#include "core/util/random.h"

namespace rumor::test {
namespace {

Values unpack(DType dtype, const std::vector<std::byte>& bytes) {
  std::vector<double> wide(bytes.size() / size_of(dtype));
  to_doubles(dtype, bytes.data(), wide);
  return {wide.begin(), wide.end()};
}

}  // namespace

Values random_values(std::size_t count, std::uint64_t seed, float scale) {
  Random random(seed, count);
  Values values(count);
  for (float& value : values) value = static_cast<float>((2 * random.uniform() - 1) * scale);
  return values;
}

Values values_of(const Array& array) { return unpack(array.dtype, array.bytes); }

std::vector<std::uint32_t> bits_of(const Values& values) {
  std::vector<std::uint32_t> bits;
  bits.reserve(values.size());
  for (const float value : values) bits.push_back(std::bit_cast<std::uint32_t>(value));
  return bits;
}

Weights::Weights(const Values& values, DType dtype)
    : dtype_(dtype), bytes_(values.size() * size_of(dtype)) {
  set(values);
}

std::vector<TensorView> Weights::views(std::size_t tensors) {
  const std::size_t bytes = bytes_.size() / tensors;
  std::vector<TensorView> views;
  views.reserve(tensors);
  for (std::size_t i = 0; i < tensors; ++i) {
    views.push_back({.name = tensors == 1 ? "w" : "w" + std::to_string(i),
                     .data = bytes_.data() + i * bytes,
                     .shape = {static_cast<std::int64_t>(bytes / size_of(dtype_))},
                     .dtype = dtype_});
  }
  return views;
}

Values Weights::get() const { return unpack(dtype_, bytes_); }

void Weights::set(const Values& values) {
  from_doubles(dtype_, std::vector<double>(values.begin(), values.end()), bytes_.data());
}

void Weights::nudge(std::uint64_t seed, float scale) {
  Values values = get();
  std::ranges::transform(values, random_values(values.size(), ~seed, scale), values.begin(),
                         std::plus());
  set(values);
}

Fleet::Fleet(std::size_t size, std::size_t count, DType dtype) {
  for (std::size_t rank = 0; rank < size; ++rank) {
    peers.emplace_back(random_values(count, rank), dtype);
  }
}

std::vector<std::vector<TensorView>> Fleet::views() {
  std::vector<std::vector<TensorView>> views;
  views.reserve(peers.size());
  for (Weights& peer : peers) views.push_back(peer.views());
  return views;
}

std::vector<Values> Fleet::get() const {
  std::vector<Values> all;
  all.reserve(peers.size());
  for (const Weights& peer : peers) all.push_back(peer.get());
  return all;
}

std::vector<double> Fleet::mean() const {
  const auto all = get();
  std::vector<double> mean(all[0].size());
  for (const Values& values : all) std::ranges::transform(mean, values, mean.begin(), std::plus());
  for (double& sum : mean) sum /= static_cast<double>(all.size());
  return mean;
}

double Fleet::disagreement() const {
  const std::vector<double> centre = mean();
  double squares = 0;
  for (const Values& values : get()) {
    for (std::size_t i = 0; i < values.size(); ++i) squares += std::pow(values[i] - centre[i], 2);
  }
  return std::sqrt(squares);
}

std::vector<std::int64_t> simd_targets() { return hwy::SupportedAndGeneratedTargets(); }

ForcedTarget::ForcedTarget(std::int64_t target) { hwy::SetSupportedTargetsForTest(target); }
ForcedTarget::~ForcedTarget() { hwy::SetSupportedTargetsForTest(0); }

}  // namespace rumor::test
