#pragma once

#include <ATen/core/Tensor.h>
#include <rumor/peer.h>

#include <atomic>
#include <functional>
#include <memory>
#include <string>
#include <utility>
#include <vector>

namespace torch {
namespace nn {
class Module;
}
namespace jit {
struct Module;
}
namespace optim {
class Optimizer;
}
}  // namespace torch

namespace rumor {

class BackwardHooks;
class TrackedModel;

/// Makes a libtorch training loop gossip. The methods are Peer's; see there for their contracts.
///
///     rumor::Gossip gossip(*model, optimizer, {.codec = "minmax8"});
///     for (auto& batch : batches) { /* backward */ optimizer.step(); gossip.step(); }
///     gossip.average();
///
/// Parameters that require a gradient at the start are gossiped, even if they are frozen later.
/// Each call reads the model anew, and follows a tensor that has moved. A replaced parameter counts
/// as a `resync()`. One that is new or unfrozen counts as a `Peer::reopen`, so all peers must make
/// that change. A call throws InvalidArgument if the optimizer still trains a replaced tensor, or
/// if a parameter has changed its shape or type. The model and the optimizer must outlive this
/// object.
class Gossip {
 public:
  using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

  /// Throws InvalidArgument if the optimizer trains a tensor that is not in the model.
  Gossip(torch::nn::Module& model, torch::optim::Optimizer& optimizer, const Options& options = {});
  Gossip(torch::jit::Module& model, torch::optim::Optimizer& optimizer,
         const Options& options = {});
  /// For a loop with several optimizers, or none.
  explicit Gossip(torch::nn::Module& model, const Options& options = {});

  ~Gossip();
  Gossip(const Gossip&) = delete;
  Gossip& operator=(const Gossip&) = delete;

  int rank() const { return peer_->rank(); }
  int size() const { return peer_->size(); }
  const std::string& name() const { return peer_->name(); }
  const std::vector<std::string>& names() const { return peer_->names(); }
  std::vector<std::string> neighbours() const { return peer_->neighbours(); }
  std::vector<std::string> members() const { return peer_->members(); }
  Stats stats() const { return peer_->stats(); }
  void report_loss(double loss) { peer_->report_loss(loss); }
  Sampler sampler(std::size_t size, std::uint64_t seed = 0) { return peer_->sampler(size, seed); }

  void step();
  /// Under `allreduce`, replaces the gradients by their mean over the peers. Under other algorithms
  /// it does nothing. Until you first call this, the reduction happens by itself after each
  /// backward pass. So call it if you accumulate gradients over several passes.
  void reduce_gradients();
  void check();
  std::vector<std::string> average();
  /// Returns new tensors with the mean of all peers, under the model's names. Frozen tensors that
  /// `average()` would leave alone are shared with the model.
  NamedTensors averaged_state_dict();
  double mean(double value);
  std::vector<double> mean(std::vector<double> values);
  std::map<std::string, std::vector<double>> gather(std::vector<double> values);
  void resync();

  /// Returns Peer's checkpoint, which has the trainable parameters and the buffers, together with
  /// the optimizer's state.
  std::vector<std::byte> state_dict();
  /// libtorch reads the optimizer's part, so load only what you trust.
  void load_state_dict(std::span<const std::byte> state);

  void stop() { peer_->stop(); }
  void close();
  void abort(const std::string& reason);

 private:
  class Call;

  Gossip(std::unique_ptr<TrackedModel> model, torch::optim::Optimizer* optimizer, Options options);
  void follow_model(bool may_reopen);
  void warn_of_missed_updates();
  void reduce();

  std::unique_ptr<TrackedModel> model_;
  torch::optim::Optimizer* optimizer_;
  std::unique_ptr<Peer> peer_;
  bool weights_replaced_ = false;
  const bool reduces_;
  std::unique_ptr<BackwardHooks> hooks_;
  int reduced_by_hook_ = 0;  // How often the hook has reduced the gradients since the last step.
  bool warned_ = false;
  std::atomic<bool> closed_ = false;
};

}  // namespace rumor
