#pragma once

#include <rumor/stats.h>
#include <rumor/tensor.h>

#include <cstdint>
#include <map>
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
  };

  /// What the engine did during a call, which PyTorch must now be told.
  struct Effects {
    bool rolled_back = false;
    bool jumped = false;  ///< The optimizer's state would make the weights jump again.
    bool wrote_weights = false;
    bool wrote_buffers = false;
  };

  /// Returns the tensors to give the engine, as indices into `model` with their roles. Tied tensors
  /// appear once. Throws InvalidArgument if the optimizer trains a tensor that is not in the model.
  std::vector<std::pair<std::size_t, Role>> read(const std::vector<Tensor>& model,
                                                 const std::vector<Tensor>& optimized);
  /// Call once the engine has taken the tensors of the last `read`. Returns whether a weight has
  /// been replaced. A new tensor brings new values, so the caller must then resync.
  bool accept();

  /// Call after each call to the engine, with the peer's stats.
  Effects effects_since_last_call(const Stats& stats);

 private:
  std::map<std::string, Tensor> accepted_;
  std::map<std::string, Tensor> last_read_;
  Stats stats_;
};

}  // namespace rumor
