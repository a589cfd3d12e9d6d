#pragma once

#include <rumor/stats.h>
#include <rumor/tensor.h>

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <vector>

namespace rumor {

/// Decides what a change to a PyTorch model means for gossip. The C++ and the Python `Gossip` both
/// use it, so that they behave alike. It knows tensors only by their description.
class ModelTracker {
 public:
  struct Tensor {
    std::string name;  ///< For a tensor of the optimizer, this is its shape as text.
    /// The address of the tensor object. The caller must keep accepted tensors alive.
    std::uintptr_t object = 0;
    std::string memory;  ///< Equal for tied tensors, which are the same values in the same memory.
    Role role = Role::kWeight;
    std::string form{};  ///< Its type and shape as text. It is empty if the tensor is not dense.
  };

  /// One tensor to give the engine.
  struct Slot {
    std::string name;
    Role role = Role::kWeight;
    /// Its place in the model's list. It has none if it is a buffer that is gone, or has changed
    /// its form. A copy of the old tensor must then stand in for it.
    std::optional<std::size_t> index;
  };

  struct Plan {
    std::vector<Slot> slots;
    /// The places of the buffers that no slot has. They travel in an attachment.
    std::vector<std::size_t> loose;
    /// A parameter is new, renamed or unfrozen, so the slots need `Peer::reopen`.
    bool reopens = false;
  };

  /// What the engine did during a call, which PyTorch must now be told.
  struct Effects {
    bool rolled_back = false;
    bool jumped = false;  ///< The optimizer's state would make the weights jump again.
    bool wrote_weights = false;
    bool wrote_buffers = false;
  };

  /// A warning for a program that trains the weights where Rumor cannot see it.
  static constexpr const char* kMovedWithoutRound =
      "the weights have moved far since the last round, so gossip has missed their updates. Call "
      "gossip.step() after each update that runs no round by itself, such as the replay of a CUDA "
      "graph. After writing weights on purpose, call gossip.resync().";
  /// They have moved far if they have moved this many times as much as in the last step.
  static constexpr double kFarInSteps = 4;

  /// Chooses the tensors to give the engine. Tied tensors appear once. Throws InvalidArgument if a
  /// parameter is gone, or if the optimizer trains a tensor that is not in the model.
  Plan read(const std::vector<Tensor>& model, const std::vector<Tensor>& optimized);
  /// Call once the engine has taken the tensors of the last `read`. Returns whether a weight has
  /// been replaced. A new tensor brings new values, so the caller must then resync.
  bool accept();

  /// Call after each call to the engine, with the peer's stats.
  Effects effects_since_last_call(const Stats& stats);

 private:
  // The tensors of the slots, in their order and by name.
  struct Listing {
    void add(Tensor tensor);
    const Tensor* find(const std::string& name) const;

    std::vector<Tensor> tensors;
    std::map<std::string, std::size_t> places;
  };

  std::vector<Slot> choose(const std::vector<Tensor>& model) const;
  void check_optimized(const std::vector<Tensor>& model,
                       const std::vector<Tensor>& optimized) const;
  std::vector<Slot> keep_slots(const std::vector<Slot>& chosen) const;

  std::optional<Listing> accepted_;
  Listing last_read_;
  Stats stats_;
};

}  // namespace rumor
