#pragma once

#include <ATen/core/Reduction.h>
#include <ATen/core/Tensor.h>

#include <vector>

#include "daemon/data/dataset.h"

namespace rumor::daemon {

/// Some samples as tensors, and how well a model's outputs fit them.
class Batch {
 public:
  Batch(const Dataset& data, const Samples& samples, const std::vector<std::size_t>& indices,
        at::Device device);

  const at::Tensor& inputs() const { return inputs_; }
  /// The mean or the sum of the samples' losses. A sample's loss is the cross-entropy per class or
  /// byte, or the squared error per target.
  at::Tensor loss(const at::Tensor& outputs, at::Reduction::Reduction reduction) const;
  /// How many samples the model gets right, where one of text counts by its share of right bytes.
  /// It is NaN for a regression.
  double correct(const at::Tensor& outputs) const;

 private:
  Objective objective_;
  at::Tensor inputs_;
  at::Tensor targets_;
};

}  // namespace rumor::daemon
