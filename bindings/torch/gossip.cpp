#include <ATen/autocast_mode.h>
#include <c10/core/impl/VirtualGuardImpl.h>
#include <rumor/torch.h>
#include <torch/csrc/jit/api/module.h>
#include <torch/nn/module.h>
#include <torch/optim/optimizer.h>

#include <cstring>
#include <map>
#include <tuple>

#include "bindings/torch/backward_hooks.h"
#include "bindings/torch/optimizer_state.h"
#include "core/buffer/bytes.h"
#include "core/codec/codec_spec.h"
#include "core/tensor/dtype.h"
#include "core/tensor/layout.h"
#include "core/util/text.h"
#include "runtime/checkpoint/archive.h"
#include "runtime/util/log.h"

namespace rumor {
namespace {

constexpr std::string_view kKind = "Gossip";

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

// This needs no CUDA header, so one build serves a libtorch with CUDA and one without.
void* current_stream(const std::vector<TensorView>& views) {
  const int device = device_of(views);
  if (device == kHost) return nullptr;
  const c10::impl::VirtualGuardImpl cuda(at::kCUDA);
  return cuda.getStream(at::Device(at::kCUDA, static_cast<at::DeviceIndex>(device)))
      .native_handle();
}

// The gradient itself, if it can be written in place.
at::Tensor dense_gradient(const at::Tensor& weight) {
  if (!weight.grad().defined()) return at::zeros_like(weight);
  const at::Tensor dense = weight.grad().to_dense().to(weight.scalar_type());
  return dense.is_non_overlapping_and_dense() ? dense : dense.contiguous();
}

}  // namespace

/// A model's tensors at one moment, each once.
struct Gossip::Contents {
  std::vector<TensorView> views;
  std::vector<at::Tensor> tensors;
  // Every name, tied ones too, with its place in the lists above.
  std::vector<std::pair<std::string, std::size_t>> names;
  std::map<std::tuple<void*, std::vector<std::int64_t>, std::vector<std::int64_t>>, std::size_t>
      places;

  void add(const std::string& name, const at::Tensor& tensor, bool is_parameter) {
    if (!tensor.defined()) return;
    Role role = Role::kBuffer;
    if (is_parameter) role = tensor.requires_grad() ? Role::kWeight : Role::kFrozen;
    TensorView view = view_of(name, tensor, role);
    std::size_t place = views.size();
    if (tensor.numel() > 0) {
      place = places.try_emplace({view.data, view.shape, view.strides}, place).first->second;
    }
    names.emplace_back(name, place);
    if (place == views.size()) {
      views.push_back(std::move(view));
      tensors.push_back(tensor);
    } else if (role == Role::kWeight) {
      views[place].role = role;
    }
  }

  static Contents of(const torch::nn::Module& model) {
    Contents contents;
    for (const auto& item : model.named_parameters()) contents.add(item.key(), *item, true);
    for (const auto& item : model.named_buffers()) contents.add(item.key(), *item, false);
    return contents;
  }

  static Contents of(const torch::jit::Module& model) {
    Contents contents;
    for (const auto& item : model.named_parameters()) contents.add(item.name, item.value, true);
    for (const auto& item : model.named_buffers()) contents.add(item.name, item.value, false);
    return contents;
  }

  std::vector<at::Tensor> trained() const {
    std::vector<at::Tensor> found;
    for (std::size_t i = 0; i < tensors.size(); ++i) {
      if (views[i].role == Role::kWeight && tensors[i].requires_grad()) found.push_back(tensors[i]);
    }
    return found;
  }

  void check_holds(const torch::optim::Optimizer& optimizer) const {
    for (const auto& group : optimizer.param_groups()) {
      for (const at::Tensor& tensor : group.params()) {
        if (tensor.numel() == 0 || !tensor.requires_grad() ||
            places.contains({tensor.data_ptr(), tensor.sizes().vec(), tensor.strides().vec()})) {
          continue;
        }
        throw InvalidArgument(cat("the optimizer trains a tensor of shape ", tensor.sizes(),
                                  " that is not in the model, so peers would never agree on it. ",
                                  "Register it as a parameter."));
      }
    }
  }
};

Gossip::Gossip(torch::nn::Module& model, torch::optim::Optimizer& optimizer, const Options& options)
    : Gossip([&model] { return Contents::of(model); }, &optimizer, options) {}

Gossip::Gossip(torch::jit::Module& model, torch::optim::Optimizer& optimizer,
               const Options& options)
    : Gossip([&model] { return Contents::of(model); }, &optimizer, options) {}

Gossip::Gossip(torch::nn::Module& model, const Options& options)
    : Gossip([&model] { return Contents::of(model); }, nullptr, options) {}

Gossip::Gossip(Reader read, torch::optim::Optimizer* optimizer, const Options& options)
    : read_(std::move(read)),
      optimizer_(optimizer),
      reduces_(parse_algorithm(options.algorithm) == Algorithm::kAllreduce) {
  const Contents contents = read_();
  if (optimizer != nullptr) contents.check_holds(*optimizer);
  for (const TensorView& view : contents.views) roles_.push_back(view.role);
  Options on_stream = options;
  on_stream.stream = current_stream(contents.views);
  peer_ = std::make_unique<Peer>(contents.views, on_stream);
  after_call(contents, true);
  if (!reduces_) return;
  hooks_ = std::make_unique<BackwardHooks>([this] {
    if (!closed_) reduce();
    ++reduced_by_hook_;
  });
  hooks_->watch(contents.trained());
}

Gossip::~Gossip() = default;

void Gossip::reduce_gradients() {
  hooks_.reset();
  if (reduces_ && std::exchange(reduced_by_hook_, 0) == 0) reduce();
}

void Gossip::reduce() {
  const at::NoGradGuard no_grad;
  const Contents contents = follow();
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> dense;
  std::vector<TensorView> views;
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    if (contents.views[i].role != Role::kWeight) continue;
    const at::Tensor& weight = weights.emplace_back(contents.tensors[i]);
    views.push_back(view_of(contents.views[i].name, dense.emplace_back(dense_gradient(weight)),
                            weight.grad().defined() ? Role::kWeight : Role::kFrozen));
  }
  const std::vector<bool> held = peer_->reduce_gradients(views);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    at::Tensor& own = weights[i].mutable_grad();
    if (own.defined() && own.is_sparse()) dense[i] = dense[i].to_sparse(own.sparse_dim());
    own = held[i] ? dense[i] : at::Tensor();
  }
  after_call(contents, peer_->stats().alignments != seen_.alignments);
}

void Gossip::close() {
  closed_ = true;
  peer_->close();
}

void Gossip::abort(const std::string& reason) {
  closed_ = true;
  peer_->abort(reason);
}

void Gossip::step() {
  if (std::exchange(reduced_by_hook_, 0) > 1 && !std::exchange(warned_, true)) {
    Log(name()).warn(
        "a step had several backward passes, and each sent the gradients and compressed them "
        "again. "
        "Call reduce_gradients() after the last one.");
  }
  const Contents contents = follow();
  peer_->step();
  after_call(contents, false);
}

void Gossip::check() {
  const Contents contents = follow();
  peer_->check();
  after_call(contents, false);
}

void Gossip::average() {
  const Contents contents = follow();
  peer_->average();
  after_call(contents, true);
}

Gossip::NamedTensors Gossip::averaged_state_dict() {
  Contents contents = follow();
  std::vector<Array> arrays = peer_->averaged();
  after_call(contents, false);
  auto array = arrays.begin();
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    at::Tensor& tensor = contents.tensors[i];
    if (contents.views[i].role == Role::kFrozen) continue;
    tensor = at::from_blob((array++)->bytes.data(), tensor.sizes(), tensor.scalar_type())
                 .to(tensor.device(), tensor.scalar_type(), /*non_blocking=*/false, /*copy=*/true);
  }
  NamedTensors state;
  for (const auto& [name, place] : contents.names)
    state.emplace_back(name, contents.tensors[place]);
  return state;
}

double Gossip::mean(double value) { return mean(std::vector{value})[0]; }

std::vector<double> Gossip::mean(std::vector<double> values) {
  const Contents contents = follow();
  values = peer_->mean(std::move(values));
  after_call(contents, false);
  return values;
}

std::map<std::string, std::vector<double>> Gossip::gather(std::vector<double> values) {
  const Contents contents = follow();
  auto gathered = peer_->gather(std::move(values));
  after_call(contents, false);
  return gathered;
}

std::vector<std::byte> Gossip::state_dict() {
  const Contents contents = follow();
  const std::vector<std::byte> peer = peer_->state_dict();
  const std::string optimizer = optimizer_ != nullptr ? save_optimizer(*optimizer_) : "";
  return Archive::pack(kKind, {{"peer", peer}, {"optimizer", std::as_bytes(std::span(optimizer))}});
}

void Gossip::load_state_dict(std::span<const std::byte> state) {
  const Archive archive(state, kKind);
  const Archive::Section saved = archive.get("optimizer");
  if (saved.empty() != (optimizer_ == nullptr)) {
    throw InvalidArgument(saved.empty()
                              ? "the checkpoint has no optimizer, but this Gossip has one."
                              : "the checkpoint has an optimizer, but this Gossip has none.");
  }
  const Contents contents = follow();
  const std::string before = optimizer_ != nullptr ? save_optimizer(*optimizer_) : "";
  try {
    if (optimizer_ != nullptr) load_optimizer(*optimizer_, text_of(saved));
    peer_->load_state_dict(archive.get("peer"));
  } catch (const InvalidArgument&) {
    if (optimizer_ != nullptr) load_optimizer(*optimizer_, before);
    throw;
  }
  after_call(contents, true);
}

void Gossip::resync() {
  const Contents contents = follow();
  peer_->resync();
}

Gossip::Contents Gossip::follow() {
  Contents contents = read_();
  for (std::size_t i = 0; i < std::min(roles_.size(), contents.views.size()); ++i) {
    Role& role = contents.views[i].role;
    if (role == Role::kFrozen && roles_[i] == Role::kWeight) role = Role::kWeight;
  }
  peer_->use_stream(current_stream(contents.views));
  peer_->rebind(contents.views);
  if (hooks_) hooks_->watch(contents.trained());
  return contents;
}

// Autograd must refuse a graph that was built on the old values, and autocast must forget its
// casts.
void Gossip::after_call(const Contents& contents, bool buffers_too) {
  const Stats before = std::exchange(seen_, peer_->stats());
  const bool rolled_back = seen_.rollbacks != before.rollbacks;
  if (rolled_back && optimizer_ != nullptr) clear_poisoned_state(*optimizer_);
  if (seen_.rounds == before.rounds && !rolled_back && !buffers_too) return;
  for (std::size_t i = 0; i < contents.tensors.size(); ++i) {
    const at::Tensor& tensor = contents.tensors[i];
    if ((buffers_too || contents.views[i].role == Role::kWeight) && !tensor.is_inference()) {
      tensor.unsafeGetTensorImpl()->bump_version();
    }
  }
  at::autocast::clear_cache();
}

}  // namespace rumor
