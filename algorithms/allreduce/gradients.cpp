#include "algorithms/allreduce/gradients.h"

#include <rumor/error.h>

#include "core/backend/cpu/kernels.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// Returns the views of the tensors, with each weight replaced by its gradient.
std::vector<TensorView> with_gradients(const Layout& layout, std::span<const TensorView> tensors,
                                       std::span<const TensorView> gradients) {
  std::vector<TensorView> views(tensors.begin(), tensors.end());
  for (std::size_t number = 0; const std::size_t tensor : layout.weights()) {
    views[tensor] = gradients[number++];
    views[tensor].name = tensors[tensor].name;
    views[tensor].role = Role::kWeight;
  }
  return views;
}

}  // namespace

void check_gradients(const Executor& executor, std::span<const TensorView> gradients) {
  const Layout& layout = executor.layout();
  const std::vector<TensorView>& tensors = executor.views();
  if (gradients.size() != layout.weights().size()) {
    throw InvalidArgument(cat("there are ", gradients.size(), " gradients for ",
                              layout.weights().size(), " weights. Give one for each, in order."));
  }
  for (std::size_t number = 0; const std::size_t tensor : layout.weights()) {
    const TensorView& gradient = gradients[number++];
    const TensorView& weight = tensors[tensor];
    if (gradient.shape != weight.shape || gradient.dtype != weight.dtype) {
      throw InvalidArgument(cat(layout[tensor].describe(), " has a gradient of ",
                                name_of(gradient.dtype), "[", join(gradient.shape),
                                "]. They must be alike."));
    }
    if (gradient.device != weight.device && layout[tensor].count > 0) {
      throw InvalidArgument(cat(layout[tensor].describe(), " has its gradient on another device."));
    }
  }
  layout.check_same(with_gradients(layout, tensors, gradients));
}

BoundGradients::BoundGradients(Executor& executor, std::span<const TensorView> gradients)
    : layout_(executor.layout()), backend_(executor.backend()), tensors_(executor.views()) {
  backend_.bind(with_gradients(layout_, tensors_, gradients));
}

// If the device has failed, this peer has ended, and binding again would only throw a second time.
BoundGradients::~BoundGradients() noexcept(false) {
  if (std::uncaught_exceptions() == exceptions_) backend_.bind(tensors_);
}

std::span<const float> BoundGradients::read(std::size_t number, std::span<float> flat) {
  const std::size_t tensor = layout_.weights()[number];
  const TensorInfo& info = layout_[tensor];
  const auto values = flat.subspan(info.flat, info.count);
  if (is_half(info.dtype)) {
    halves_.resize(info.count);
    backend_.read_tensor(tensor, reinterpret_cast<std::byte*>(halves_.data()));
    cpu::widen(info.dtype, halves_.data(), values);
  } else if (info.dtype == DType::kFloat64) {
    doubles_.resize(info.count);
    backend_.read_tensor(tensor, reinterpret_cast<std::byte*>(doubles_.data()));
    from_doubles(DType::kFloat32, doubles_, std::as_writable_bytes(values).data());
  } else {
    backend_.read_tensor(tensor, std::as_writable_bytes(values).data());
  }
  return values;
}

void BoundGradients::write(std::size_t number, std::span<const float> flat) {
  const std::size_t tensor = layout_.weights()[number];
  const TensorInfo& info = layout_[tensor];
  const auto values = flat.subspan(info.flat, info.count);
  if (info.dtype == DType::kFloat64) {
    doubles_.assign(values.begin(), values.end());
    return backend_.write_tensor(tensor, reinterpret_cast<const std::byte*>(doubles_.data()));
  }
  if (!is_half(info.dtype)) return backend_.write_tensor(tensor, std::as_bytes(values).data());
  halves_.resize(info.count);
  cpu::narrow(info.dtype, values, halves_.data());
  backend_.write_tensor(tensor, reinterpret_cast<const std::byte*>(halves_.data()));
}

}  // namespace rumor
