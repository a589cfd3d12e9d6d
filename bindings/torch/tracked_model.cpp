#include "bindings/torch/tracked_model.h"

#include <ATen/Functions.h>
#include <ATen/autocast_mode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <fmt/ranges.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include "bindings/torch/loose_buffers.h"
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
  const auto address = reinterpret_cast<std::uintptr_t>(object);
  if (role == Role::kBuffer && tensor.layout() != at::kStrided)
    return {name, address, cat(address), role};
  const TensorView view = view_of(name, tensor, Role::kFrozen);
  std::string form = fmt::format("{} {}", name_of(view.dtype), view.shape);
  // Empty tensors have no memory, and are not tied to each other.
  std::string memory =
      fmt::format("{} {} {}", tensor.numel() > 0 ? view.data : object, form, view.strides);
  return {name, address, std::move(memory), role, std::move(form)};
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

at::Tensor as_real(const at::Tensor& tensor) {
  return tensor.is_complex() ? at::view_as_real(tensor) : tensor;
}

std::shared_ptr<void> allocate_in_torch(std::size_t bytes, int device) try {
  const at::Device gpu(at::kCUDA, static_cast<at::DeviceIndex>(device));
  const auto tensor = std::make_shared<at::Tensor>(
      at::empty({static_cast<std::int64_t>(bytes)}, at::TensorOptions(gpu).dtype(at::kByte)));
  return {tensor, tensor->data_ptr()};
} catch (const c10::OutOfMemoryError&) {
  return nullptr;
}

TensorView view_of(const std::string& name, const at::Tensor& tensor, Role role) {
  if (role == Role::kWeight && tensor.is_complex())
    return view_of(name, as_real(tensor.detach()), role);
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

bool TrackedModel::follow(const Bind& bind) {
  const std::vector<Entry> entries = list_();
  std::vector<ModelTracker::Tensor> model;
  for (const auto& [name, tensor, is_parameter] : entries) {
    const Role role = tensor.requires_grad() ? Role::kWeight : Role::kFrozen;
    model.push_back(describe(name, tensor, is_parameter ? role : Role::kBuffer));
  }
  const ModelTracker::Plan plan = tracker_.read(
      model, optimizer_ != nullptr ? describe_trained(*optimizer_) : decltype(model)());
  std::vector<TensorView> views;
  std::vector<at::Tensor> tensors;
  for (const auto& [name, role, index] : plan.slots) {
    tensors.push_back(index ? entries[*index].tensor : stand_in_for(name));
    views.push_back(view_of(name, tensors.back(), role));
  }
  Gossip::NamedTensors loose;
  for (const std::size_t index : plan.loose)
    loose.emplace_back(entries[index].name, entries[index].tensor);
  if (views_.empty()) binding_->start_attachment = pack_buffers(loose);
  bind(views, current_stream(views), plan.reopens);

  views_ = std::move(views);
  tensors_ = std::move(tensors);
  loose_ = std::move(loose);
  buffer_aliases_.clear();
  stand_ins_.clear();
  for (std::size_t i = 0; const auto& [name, role, index] : plan.slots) {
    if (role == Role::kBuffer) buffer_aliases_[name] = tensors_[i].detach();
    if (!index) stand_ins_.insert(name);
    ++i;
  }
  motion_.watch(trained());
  return tracker_.accept() && !plan.reopens;
}

at::Tensor TrackedModel::stand_in_for(const std::string& name) const {
  const at::Tensor& old = buffer_aliases_.at(name);
  return stand_ins_.contains(name) ? old : old.clone();
}

std::vector<at::Tensor> TrackedModel::trained() const {
  std::vector<at::Tensor> found;
  for (std::size_t i = 0; i < tensors_.size(); ++i) {
    if (views_[i].role == Role::kWeight && tensors_[i].requires_grad())
      found.push_back(tensors_[i]);
  }
  return found;
}

Gossip::NamedTensors TrackedModel::name_all(std::vector<Array> means) {
  const auto memory_of = [](const at::Tensor& it) {
    return describe("", it, Role::kBuffer).memory;
  };
  std::map<std::string, at::Tensor> by_name;
  for (std::size_t i = 0; i < tensors_.size(); ++i) by_name[views_[i].name] = tensors_[i];
  std::map<std::string, at::Tensor> by_memory;
  for (Array& mean : means) {
    at::Tensor& own = by_name.at(mean.name);
    const std::string memory = memory_of(own);
    own = by_memory[memory] =
        at::from_blob(mean.bytes.data(), own.sizes(), own.scalar_type())
            .to(own.device(), own.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  }
  for (const auto& [entry, values] :
       read_loose(*std::exchange(binding_->received_attachment, {}))) {
    const bool is_stand_in =
        stand_ins_.contains(entry.name) && values.is_same(buffer_aliases_.at(entry.name));
    by_memory[memory_of(entry.tensor)] =
        is_stand_in ? by_name.at(entry.name) : values.to(entry.tensor.device());
  }
  Gossip::NamedTensors named;
  for (const Entry& entry : list_()) {
    const auto mean = by_memory.find(memory_of(entry.tensor));
    named.emplace_back(entry.name, mean != by_memory.end() ? mean->second : entry.tensor);
  }
  return named;
}

void TrackedModel::attach_loose() { binding_->attachment = pack_buffers(loose_); }

void TrackedModel::take_loose() {
  std::optional<Bytes> received = std::exchange(binding_->received_attachment, std::nullopt);
  if (std::exchange(binding_->has_new_start_attachment, false) && !received)
    received = binding_->start_attachment;
  if (!received) return;
  for (const auto& [entry, values] : read_loose(*received)) replace_buffer(entry.tensor, values);
}

// A buffer that has changed its form here, but not on the attachment's peer, goes back to the form
// that the engine has.
std::vector<std::pair<TrackedModel::Entry, at::Tensor>> TrackedModel::read_loose(
    const Bytes& attachment) const {
  std::map<std::string, at::Tensor> received = unpack_buffers(attachment);
  for (const std::string& name : stand_ins_) received.try_emplace(name, buffer_aliases_.at(name));
  std::vector<std::pair<Entry, at::Tensor>> changes;
  for (const Entry& entry : list_()) {
    if (!entry.is_parameter && received.contains(entry.name))
      changes.emplace_back(entry, received.at(entry.name));
  }
  return changes;
}

void TrackedModel::note_gradients(const Stats& stats) {
  constexpr std::uint64_t kFirstSteps = 4;
  if (!binding_->first_gradient && stats.steps < kFirstSteps)
    binding_->first_gradient = sum_gradients(trained());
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
