#pragma once

#include <ATen/core/Tensor.h>
#include <rumor/peer.h>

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

/// Makes a libtorch training loop gossip. The methods are Peer's; see there for their contracts.
///
///     rumor::Gossip gossip(*model, optimizer, {.codec = "minmax8"});
///     for (auto& batch : batches) { /* backward */ optimizer.step(); gossip.step(); }
///     gossip.average();
///
/// Parameters that require a gradient are gossiped; the others are frozen. Each call reads the
/// model anew, so it follows a tensor that was replaced or moved, and throws InvalidArgument if
/// one changed its shape or type, or was unfrozen. One that is frozen later is still gossiped. The
/// model must outlive this object.
class Gossip {
 public:
  using NamedTensors = std::vector<std::pair<std::string, at::Tensor>>;

  /// Throws InvalidArgument if the optimizer trains a tensor that is not in the model.
  Gossip(torch::nn::Module& model, torch::optim::Optimizer& optimizer, const Options& options = {});
  Gossip(torch::jit::Module& model, torch::optim::Optimizer& optimizer,
         const Options& options = {});
  /// For a loop with several optimizers, or none.
  explicit Gossip(torch::nn::Module& model, const Options& options = {});

  int rank() const { return peer_->rank(); }
  int size() const { return peer_->size(); }
  const std::string& name() const { return peer_->name(); }
  const std::vector<std::string>& names() const { return peer_->names(); }
  std::vector<std::string> neighbours() const { return peer_->neighbours(); }
  Stats stats() const { return peer_->stats(); }

  void step();
  void check() { peer_->check(); }
  void average();
  /// New tensors, under the model's names, with the mean of all peers. Frozen ones are shared.
  NamedTensors averaged_state_dict();
  double mean(double value);
  std::vector<double> mean(std::vector<double> values);
  void resync();

  void close() { peer_->close(); }
  void abort(const std::string& reason) { peer_->abort(reason); }

 private:
  struct Contents;
  using Reader = std::function<Contents()>;

  Gossip(Reader read, torch::optim::Optimizer* optimizer, const Options& options);
  Contents follow();
  void mark_changed(const Contents& contents, bool buffers_too);

  Reader read_;
  std::vector<Role> roles_;  // At the start.
  std::unique_ptr<Peer> peer_;
  std::uint64_t rounds_seen_ = 0;
};

}  // namespace rumor
