#include "bindings/torch/loop_watch.h"

#include <ATen/Functions.h>

#include <cmath>

#include "bindings/common/model_tracker.h"
#include "bindings/torch/tracked_model.h"

namespace rumor {

std::optional<std::array<double, 2>> sum_gradients(const std::vector<at::Tensor>& weights) {
  std::array<double, 2> sums{};
  for (const at::Tensor& weight : weights) {
    if (!weight.grad().defined()) continue;
    const at::Tensor values = as_real(weight.grad().detach().to_dense().resolve_conj());
    sums[0] += values.abs().sum(at::kDouble).item<double>();
    sums[1] += values.sum(at::kDouble).item<double>();
  }
  return sums[0] > 0 && std::isfinite(sums[0]) ? std::optional(sums) : std::nullopt;
}

void MotionWatch::watch(const std::vector<at::Tensor>& weights) {
  constexpr std::size_t kWeights = 8;
  constexpr std::int64_t kValues = 64;
  rows_.clear();
  for (std::size_t i = 0; i < weights.size(); i += 1 + weights.size() / kWeights) {
    if (weights[i].numel() == 0) continue;
    at::Tensor row = as_real(weights[i].detach()).unsqueeze(0);
    while (row.dim() > 1) row = row[0];
    rows_.push_back(row.slice(0, 0, kValues));
  }
  const at::Tensor now = sample();
  if (expected_.defined() && expected_.sizes() == now.sizes() && expected_.device() == now.device())
    return;
  expected_ = now;
  last_step_ = at::zeros_like(now);
}

void MotionWatch::on_step() {
  const at::Tensor before = std::exchange(expected_, sample());
  last_step_ = expected_.sub(before);
}

bool MotionWatch::has_moved_far() const {
  const auto size = [](const at::Tensor& it) { return it.abs().sum().item<double>(); };
  return size(sample().sub(expected_)) >
         ModelTracker::kFarInSteps * size(last_step_) + 1e-9 * size(expected_);
}

at::Tensor MotionWatch::sample() const {
  return rows_.empty() ? at::zeros({0}, at::kDouble) : at::cat(rows_).to(at::kDouble);
}

}  // namespace rumor
