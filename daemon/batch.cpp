#include "daemon/batch.h"

#include <ATen/ops/cross_entropy_loss.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/mse_loss.h>

#include <algorithm>
#include <cmath>

namespace rumor::daemon {
namespace {

// Copies these rows of a table into a tensor of another type.
template <typename To, typename From>
at::Tensor take_rows(const std::vector<From>& values, std::int64_t width,
                     const std::vector<std::size_t>& rows) {
  at::Tensor tensor = at::empty({std::ssize(rows), width}, c10::CppTypeToScalarType<To>::value);
  To* out = tensor.data_ptr<To>();
  for (const std::size_t row : rows) out = std::copy_n(&values[row * width], width, out);
  return tensor;
}

}  // namespace

Batch::Batch(const Dataset& data, const Samples& samples, const std::vector<std::size_t>& indices,
             at::Device device)
    : objective_(data.objective) {
  if (objective_ == Objective::kLanguage) {
    const auto& text = std::get<std::vector<std::uint8_t>>(samples.inputs.values);
    const at::Tensor bytes = take_rows<std::int64_t>(text, data.shape[0] + 1, indices).to(device);
    inputs_ = bytes.slice(1, 0, -1);
    targets_ = bytes.slice(1, 1);
    return;
  }
  std::vector<std::int64_t> shape = data.shape;
  shape.insert(shape.begin(), std::ssize(indices));
  inputs_ = at::empty(shape, at::kFloat);
  data.gather(samples, indices, inputs_.data_ptr<float>());
  targets_ = objective_ == Objective::kRegression
                 ? take_rows<float>(samples.targets, data.outputs, indices)
                 : take_rows<std::int64_t>(samples.labels, 1, indices).squeeze(1);
  inputs_ = inputs_.to(device);
  targets_ = targets_.to(device);
}

at::Tensor Batch::loss(const at::Tensor& outputs, at::Reduction::Reduction reduction) const {
  if (objective_ == Objective::kClassification)
    return at::cross_entropy_loss(outputs, targets_, {}, reduction);
  const at::Tensor mean = objective_ == Objective::kRegression
                              ? at::mse_loss(outputs.reshape_as(targets_), targets_)
                              : at::cross_entropy_loss(outputs.flatten(0, 1), targets_.flatten());
  return reduction == at::Reduction::Sum ? mean.mul(targets_.size(0)) : mean;
}

double Batch::correct(const at::Tensor& outputs) const {
  if (objective_ == Objective::kRegression) return NAN;
  const auto hits = outputs.argmax(-1).eq(targets_).sum().item<double>();
  return objective_ == Objective::kLanguage ? hits / static_cast<double>(targets_.size(1)) : hits;
}

}  // namespace rumor::daemon
