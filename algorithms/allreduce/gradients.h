#pragma once

#include <span>
#include <vector>

#include "algorithms/node/executor.h"

// Between the caller's gradients and a flat copy of them.
//
// Gradients are a view a weight tensor, in their order and with their shapes and types. One whose
// role is kFrozen stands for a gradient that this peer does not have.
namespace rumor {

/// Throws InvalidArgument, naming the tensor, unless they fit `tensors`, which have this layout.
void check_gradients(const Layout& layout, std::span<const TensorView> tensors,
                     std::span<const TensorView> gradients);

/// Lends a back end to the gradients while it lives.
class BoundGradients {
 public:
  /// The arguments must outlive this.
  BoundGradients(Executor& executor, std::span<const TensorView> gradients);
  ~BoundGradients() noexcept(false);
  BoundGradients(const BoundGradients&) = delete;
  BoundGradients& operator=(const BoundGradients&) = delete;

  /// `number` counts the weight tensors.
  std::span<const float> read(std::size_t number, std::span<float> flat);
  void write(std::size_t number, std::span<const float> flat);

 private:
  const Layout& layout_;
  Backend& backend_;
  std::span<const TensorView> tensors_;
  std::vector<std::uint16_t> halves_;
  const int exceptions_ = std::uncaught_exceptions();
};

}  // namespace rumor
