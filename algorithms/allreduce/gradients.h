#pragma once

#include <span>
#include <vector>

#include "algorithms/node/executor.h"

// Copies between the caller's gradients and a flat copy of them.
//
// The caller gives one view per weight tensor, in the same order and with the same shape and type.
// A view with the role kFrozen stands for a gradient that this peer does not have.
namespace rumor {

/// Throws InvalidArgument, naming the tensor, unless the gradients match the weights.
void check_gradients(const Executor& executor, std::span<const TensorView> gradients);

/// While this object lives, the back end is bound to the gradients in place of the weights.
class BoundGradients {
 public:
  /// The arguments must outlive this.
  BoundGradients(Executor& executor, std::span<const TensorView> gradients);
  ~BoundGradients() noexcept(false);
  BoundGradients(const BoundGradients&) = delete;
  BoundGradients& operator=(const BoundGradients&) = delete;

  /// `number` is the tensor's position among the weight tensors.
  std::span<const float> read(std::size_t number, std::span<float> flat);
  void write(std::size_t number, std::span<const float> flat);

 private:
  const Layout& layout_;
  Backend& backend_;
  std::span<const TensorView> tensors_;
  std::vector<std::uint16_t> halves_;
  std::vector<double> doubles_;
  const int exceptions_ = std::uncaught_exceptions();
};

}  // namespace rumor
