#include <ATen/Functions.h>
#include <ATen/core/grad_mode.h>
#include <rumor/torch.h>

#include "algorithms/algorithm.h"
#include "bindings/torch/backward_hooks.h"
#include "bindings/torch/optimizer_state.h"
#include "bindings/torch/tracked_model.h"
#include "core/buffer/bytes.h"
#include "runtime/checkpoint/archive.h"
#include "runtime/util/log.h"

namespace rumor {
namespace {

constexpr std::string_view kKind = "Gossip";

// Returns the gradient itself if the engine can write it in place, and otherwise a dense copy.
at::Tensor dense_gradient(const at::Tensor& weight) {
  if (!weight.grad().defined()) return at::zeros_like(weight);
  const at::Tensor dense = weight.grad().to_dense().resolve_conj().to(weight.scalar_type());
  return dense.is_non_overlapping_and_dense() ? dense : dense.contiguous();
}

}  // namespace

// Wraps one call to the engine. It brings the engine up to date with the model before the call, and
// PyTorch up to date with the engine after it, even if the call throws.
class Gossip::Call {
 public:
  enum Kind {
    kStep,
    kOther,
    kNumbers,  // The model may hold weights that it does not train, which must not be published.
  };

  explicit Call(Gossip& gossip, Kind kind = kOther) : gossip_(gossip), kind_(kind) {
    gossip.follow_model(true);
    if (kind != kNumbers && std::exchange(gossip.weights_replaced_, false)) {
      gossip.peer_->resync();
      gossip.model_->motion().reset();
    }
    if (kind != kStep) gossip.model_->motion().pause();
  }
  ~Call() {
    gossip_.model_->after_call(gossip_.stats(), wrote_all);
    kind_ == kStep ? gossip_.model_->motion().on_step() : gossip_.model_->motion().resume();
  }
  Call(const Call&) = delete;
  Call& operator=(const Call&) = delete;

  Peer* operator->() const { return gossip_.peer_.get(); }

  bool wrote_all = false;

 private:
  Gossip& gossip_;
  const Kind kind_;
};

Gossip::Gossip(torch::nn::Module& model, torch::optim::Optimizer& optimizer, const Options& options)
    : Gossip(std::make_unique<TrackedModel>(model, &optimizer), &optimizer, options) {}

Gossip::Gossip(torch::jit::Module& model, torch::optim::Optimizer& optimizer,
               const Options& options)
    : Gossip(std::make_unique<TrackedModel>(model, &optimizer), &optimizer, options) {}

Gossip::Gossip(torch::nn::Module& model, const Options& options)
    : Gossip(std::make_unique<TrackedModel>(model, nullptr), nullptr, options) {}

Gossip::Gossip(std::unique_ptr<TrackedModel> model, torch::optim::Optimizer* optimizer,
               Options options)
    : model_(std::move(model)),
      optimizer_(optimizer),
      reduces_(find_algorithm(options.algorithm).reduces_gradients) {
  model_->follow([&](const std::vector<TensorView>& views, void* stream, bool /*reopens*/) {
    options.stream = stream;
    options.binding = model_->binding();
    options.binding->allocator = allocate_in_torch;
    peer_ = std::make_unique<Peer>(views, options);
  });
  model_->take_loose();
  model_->after_call(stats(), true);
  if (!reduces_) return;
  hooks_ = std::make_unique<BackwardHooks>([this] {
    if (!closed_) reduce();
    ++reduced_by_hook_;
  });
  hooks_->watch(model_->trained());
}

Gossip::~Gossip() = default;

void Gossip::reduce_gradients() {
  hooks_.reset();
  if (reduces_ && std::exchange(reduced_by_hook_, 0) == 0) reduce();
}

void Gossip::reduce() {
  const at::NoGradGuard no_grad;
  const Call call(*this);
  model_->note_gradients(stats());
  std::vector<at::Tensor> weights;
  std::vector<at::Tensor> dense;
  std::vector<TensorView> views;
  for (std::size_t i = 0; i < model_->tensors().size(); ++i) {
    if (model_->views()[i].role != Role::kWeight) continue;
    const at::Tensor& weight = weights.emplace_back(model_->tensors()[i]);
    views.push_back(view_of(model_->views()[i].name,
                            as_real(dense.emplace_back(dense_gradient(weight))),
                            weight.grad().defined() ? Role::kWeight : Role::kFrozen));
  }
  const std::vector<bool> held = call->reduce_gradients(views);
  for (std::size_t i = 0; i < weights.size(); ++i) {
    at::Tensor& own = weights[i].mutable_grad();
    if (own.defined() && own.is_sparse()) dense[i] = dense[i].to_sparse(own.sparse_dim());
    own = held[i] ? dense[i] : at::Tensor();
  }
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
        "a step had several backward passes, and each one compressed and sent the gradients. Call "
        "reduce_gradients() after the last one.");
  }
  const Call call(*this, Call::kStep);
  if (!reduces_) model_->note_gradients(stats());
  call->step();
}

void Gossip::check() { Call(*this, Call::kNumbers)->check(); }
double Gossip::mean(double value) { return Call(*this, Call::kNumbers)->mean(value); }
std::vector<double> Gossip::mean(std::vector<double> values) {
  return Call(*this, Call::kNumbers)->mean(std::move(values));
}
std::map<std::string, std::vector<double>> Gossip::gather(std::vector<double> values) {
  return Call(*this, Call::kNumbers)->gather(std::move(values));
}

void Gossip::resync() {
  Call(*this)->resync();
  model_->motion().reset();
}

std::vector<std::string> Gossip::average() {
  warn_of_missed_updates();
  std::vector<std::string> left_out;
  {
    Call call(*this);
    model_->attach_loose();
    left_out = call->average();
    model_->take_loose();
    call.wrote_all = true;
  }
  model_->motion().reset();
  return left_out;
}

Gossip::NamedTensors Gossip::averaged_state_dict() {
  warn_of_missed_updates();
  const Call call(*this);
  model_->attach_loose();
  return model_->name_all(call->averaged());
}

std::vector<std::byte> Gossip::state_dict() {
  follow_model(false);
  model_->attach_loose();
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
  follow_model(true);
  const std::string before = optimizer_ != nullptr ? save_optimizer(*optimizer_) : "";
  try {
    if (optimizer_ != nullptr) load_optimizer(*optimizer_, text_of(saved));
    peer_->load_state_dict(archive.get("peer"));
  } catch (const InvalidArgument&) {
    if (optimizer_ != nullptr) load_optimizer(*optimizer_, before);
    throw;
  }
  weights_replaced_ = false;
  model_->take_loose();
  model_->after_call(stats(), true);
  model_->motion().reset();
}

void Gossip::warn_of_missed_updates() {
  if (size() == 1 || weights_replaced_ || !model_->motion().has_moved_far()) return;
  Log(name()).warn(ModelTracker::kMovedWithoutRound);
  model_->motion().reset();
}

void Gossip::follow_model(bool may_reopen) {
  bool has_reopened = false;
  weights_replaced_ |=
      model_->follow([&](const std::vector<TensorView>& views, void* stream, bool reopens) {
        peer_->use_stream(stream);
        has_reopened = reopens && may_reopen;
        has_reopened ? peer_->reopen(views) : peer_->rebind(views);
      });
  if (has_reopened) {
    model_->binding()->received_attachment.reset();
    model_->after_call(stats(), true);
    model_->motion().reset();
  }
  if (hooks_) hooks_->watch(model_->trained());
}

}  // namespace rumor
