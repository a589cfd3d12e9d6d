#include "bindings/torch/tracked_model.h"

#include <ATen/autocast_mode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "bindings/torch/optimizer_state.h"
#include "core/tensor/dtype.h"
#include "core/tensor/layout.h"
#include "core/util/text.h"

namespace rumor {
namespace {

DType dtype_of(const at::Tensor& tensor) {
  switch (tensor.scalar_type()) {
    case at::kFloat:
      return DType::kFloat32;
    case at::kHalf:
      return DType::kFloat16;
    case at::kBFloat16:
      return DType::kBFloat16;
    case at::kDouble:
      return DType::kFloat64;
    case at::kBool:
      return DType::kBool;
    case at::kChar:
      return DType::kInt8;
    case at::kComplexFloat:
      return DType::kComplex64;
    case at::kComplexDouble:
      return DType::kComplex128;
    default:
      return opaque_dtype(tensor.element_size());
  }
}

// This needs no CUDA header, so one build serves a libtorch with CUDA and one without.
void* current_stream(const std::vector<TensorView>& views) {
  const int device = device_of(views);
  if (device == kHost) return nullptr;
  const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
  return cuda.getStream(at::Device(at::kCUDA, static_cast<at::DeviceIndex>(device)))
      .native_handle();
}

ModelTracker::Tensor describe(const std::string& name, const at::Tensor& tensor, Role role) {
  const void* object = tensor.unsafeGetTensorImpl();
  const TensorView view = view_of(name, tensor, role);
  // Empty tensors have no memory, and are not tied to each other.
  std::string memory = fmt::format("{} {} {} {}", tensor.numel() > 0 ? view.data : object,
                                   view.shape, view.strides, name_of(view.dtype));
  return {name, reinterpret_cast<std::uintptr_t>(object), std::move(memory), role};
}

std::vector<ModelTracker::Tensor> describe_trained(const torch::optim::Optimizer& optimizer) {
  std::vector<ModelTracker::Tensor> trained;
  for (const auto& group : optimizer.param_groups()) {
    for (const at::Tensor& tensor : group.params()) {
      if (tensor.requires_grad())
        trained.push_back(describe(fmt::to_string(tensor.sizes().vec()), tensor, Role::kWeight));
    }
  }
  return trained;
}

}  // namespace

TensorView view_of(const std::string& name, const at::Tensor& tensor, Role role) {
  if (!(tensor.is_cpu() || tensor.is_cuda()) || tensor.layout() != at::kStrided) {
    throw InvalidArgument(cat("tensor ", quote(name), " is a ", tensor.layout(), " tensor on ",
                              tensor.device(), ". Rumor takes dense CPU and CUDA tensors."));
  }
  return {name,
          tensor.data_ptr(),
          tensor.sizes().vec(),
          tensor.strides().vec(),
          dtype_of(tensor),
          role,
          tensor.is_cuda() ? tensor.get_device() : kHost};
}

template <typename Module>
TrackedModel::TrackedModel(const Module& model, torch::optim::Optimizer* optimizer)
    : optimizer_(optimizer) {
  list_ = [&model] {
    std::vector<Entry> entries;
    const auto add = [&](const auto& item, bool is_parameter) {
      if constexpr (std::is_same_v<Module, torch::jit::Module>) {
        entries.push_back({item.name, item.value, is_parameter});
      } else if (item->defined()) {
        entries.push_back({item.key(), *item, is_parameter});
      }
    };
    for (const auto& item : model.named_parameters()) add(item, true);
    for (const auto& item : model.named_buffers()) add(item, false);
    return entries;
  };
}

template TrackedModel::TrackedModel(const torch::nn::Module&, torch::optim::Optimizer*);
template TrackedModel::TrackedModel(const torch::jit::Module&, torch::optim::Optimizer*);

bool TrackedModel::follow(const std::function<void(const std::vector<TensorView>&, void*)>& bind) {
  const std::vector<Entry> entries = list_();
  std::vector<ModelTracker::Tensor> model;
  for (const auto& [name, tensor, is_parameter] : entries) {
    const Role role = tensor.requires_grad() ? Role::kWeight : Role::kFrozen;
    model.push_back(describe(name, tensor, is_parameter ? role : Role::kBuffer));
  }
  std::vector<TensorView> views;
  std::vector<at::Tensor> tensors;
  for (const auto& [index, role] : tracker_.read(
           model, optimizer_ != nullptr ? describe_trained(*optimizer_) : decltype(model)())) {
    views.push_back(
        view_of(entries[index].name, tensors.emplace_back(entries[index].tensor), role));
  }
  bind(views, current_stream(views));
  views_ = std::move(views);
  tensors_ = std::move(tensors);
  return tracker_.accept();
}

std::vector<at::Tensor> TrackedModel::trained() const {
  std::vector<at::Tensor> found;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (views_[i].role == Role::kWeight && tensors_[i].requires_grad())
      found.push_back(tensors_[i]);
  }
  return found;
}

Gossip::NamedTensors TrackedModel::name_all(const std::vector<at::Tensor>& values) const {
  const auto memory_of = [](const at::Tensor& tensor) { return describe("", tensor, {}).memory; };
  std::map<std::string, at::Tensor> by_memory;
  for (std::size_t i = 0; i < tensors_.size(); ++i) by_memory[memory_of(tensors_[i])] = values[i];
  Gossip::NamedTensors named;
  for (const Entry& entry : list_())
    named.emplace_back(entry.name, by_memory.at(memory_of(entry.tensor)));
  return named;
}

// Autograd must refuse a graph that was built on the old values, and autocast must forget its
// casts.
void TrackedModel::after_call(const Stats& stats, bool wrote_all) {
  const ModelTracker::Effects effects = tracker_.effects_since_last_call(stats);
  if (effects.rolled_back && optimizer_ != nullptr)
    clear_poisoned_state(*optimizer_, effects.jumped);
  if (!effects.wrote_weights && !wrote_all) return;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    const bool written = wrote_all || effects.wrote_buffers || views_[i].role == Role::kWeight;
    if (written && !tensors_[i].is_inference()) tensors_[i].unsafeGetTensorImpl()->bump_version();
  }
  at::autocast::clear_cache();
}

}  // namespace rumor
