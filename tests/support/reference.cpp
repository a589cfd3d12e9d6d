#include "tests/support/reference.h"

#include <algorithm>
#include <cmath>

namespace rumor::test {

std::vector<float> reference_round_trip(std::span<const float> block, float top) {
  std::vector<float> values(block.begin(), block.end());
  if (top == 0 || values.empty()) return values;
  for (float& value : values) value = std::clamp(value, -0x1p96F, 0x1p96F);
  const auto [least, most] = std::ranges::minmax(values);
  const float scale = top / (most - least + 1e-7F);
  const float lowest = std::nearbyint(most * scale) - top;
  for (float& value : values) {
    const float code = std::clamp(std::nearbyint(value * scale) - lowest, 0.0F, top);
    value = (code + lowest) / scale;
  }
  return values;
}

float round_to(DType dtype, float value) {
  if (dtype == DType::kFloat32 || value == 0) return value;
  const bool half = dtype == DType::kFloat16;
  const int exponent = std::max(std::ilogb(value), half ? -14 : -126);
  const double unit = std::ldexp(1.0, exponent - (half ? 10 : 7));
  return static_cast<float>(std::nearbyint(value / unit) * unit);
}

ReferenceRun::ReferenceRun(Graph graph, const std::vector<std::vector<float>>& weights, Setup setup)
    : graph_(std::move(graph)), setup_(setup), x_(weights), p_(weights) {
  if (setup_.block == 0) setup_.block = weights[0].size();
}

void ReferenceRun::step(std::vector<std::vector<float>>& weights) {
  ++round_;
  // A 16-bit weight meets its master only in the rounds that mix or publish its block.
  const auto visit = [&](std::size_t round, std::size_t other_round, const auto& action) {
    for (Rank rank = 0; rank < graph_.size(); ++rank) {
      for (std::size_t i = 0; i < x_[rank].size(); ++i) {
        if (is_due(i, round) || is_due(i, other_round)) action(x_[rank][i], weights[rank][i]);
      }
    }
  };
  const auto absorb = [&](float& master, float weight) {
    const bool has_master = setup_.dtype != DType::kFloat32;
    master = has_master ? master + (weight - round_to(setup_.dtype, master)) : weight;
  };
  const std::size_t mixed = setup_.overlap ? round_ - 1 : round_;
  visit(mixed, round_, absorb);
  if (setup_.overlap) mix(mixed);
  publish(round_);
  if (!setup_.overlap) mix(mixed);
  visit(mixed, round_,
        [&](float master, float& weight) { weight = round_to(setup_.dtype, master); });
}

bool ReferenceRun::is_due(std::size_t index, std::size_t round) const {
  return index / setup_.block % setup_.interval == round % setup_.interval;
}

void ReferenceRun::mix(std::size_t round) {
  for (Rank rank = 0; rank < graph_.size(); ++rank) {
    for (std::size_t i = 0; i < x_[rank].size(); ++i) {
      if (!is_due(i, round)) continue;
      float sum = 0;
      for (const Rank other : graph_.neighbours(rank)) {
        const auto degree = static_cast<float>(std::max(graph_.degree(rank), graph_.degree(other)));
        sum += 1 / (1 + degree) * (p_[other][i] - p_[rank][i]);
      }
      x_[rank][i] += sum;
    }
  }
}

void ReferenceRun::publish(std::size_t round) {
  for (Rank rank = 0; rank < graph_.size(); ++rank) {
    std::vector<float>& x = x_[rank];
    std::vector<float>& p = p_[rank];
    for (std::size_t start = 0; start < x.size(); start += setup_.block) {
      if (!is_due(start, round)) continue;
      std::vector<float> diff(std::min(setup_.block, x.size() - start));
      for (std::size_t i = 0; i < diff.size(); ++i) diff[i] = x[start + i] - p[start + i];
      diff = reference_round_trip(diff, setup_.top);
      for (std::size_t i = 0; i < diff.size(); ++i) {
        p[start + i] += diff[i];
        if (!setup_.keeps_remainder) x[start + i] = p[start + i];
      }
    }
  }
}

}  // namespace rumor::test
