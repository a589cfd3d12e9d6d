#pragma once

#include <optional>
#include <string>
#include <vector>

#include "algorithms/allreduce/reducer.h"
#include "algorithms/node/executor.h"

namespace rumor {

/// The caller's gradients. With none, a step reduces how the weights have changed since the last.
using Gradients = std::optional<std::vector<TensorView>>;

/// The tensor work of `allreduce`: moves values between the caller's tensors and the Reducer. Only
/// tasks may call it.
class GradientExecutor {
 public:
  /// The peer fails after this many gradients in a row that are not finite. The limit is high
  /// because a loss scale may start far too high.
  static constexpr std::size_t kMaxBadGradients = 50;

  struct Input {
    CallerState state;  ///< All but the round and the progress.
    std::optional<std::string> warning;
  };

  /// The references must outlive this.
  GradientExecutor(const EngineContext& context, Executor& executor, Rank self)
      : context_(context),
        executor_(executor),
        reducer_(context, self, executor.codec_states(), executor.rule_states()) {}

  /// Copies this peer's input for that round into the reducer.
  Input read_input(const Gradients& gradients, std::uint64_t round, bool takes_checksum);
  Payload combine(const Subtree& subtree) { return reducer_.combine(subtree); }
  /// Writes the mean into the gradients, and returns the outcome of a ReduceRequest. Without
  /// gradients, it adds the mean to the weights of the last step.
  Payload apply(const Gradients& gradients, const Payload& mean);
  /// Keeps the weights after an optimizer step, for the next rollback or the next change.
  void end_step();

 private:
  std::optional<std::string> read_gradients(std::span<const TensorView> views,
                                            std::vector<bool>& used);
  void read_changes();

  const EngineContext& context_;
  Executor& executor_;
  Reducer reducer_;
  bool is_captured_ = false;  // p already equals x, including the extra bits of 16-bit masters.
  std::size_t bad_gradients_ = 0;
  std::uint64_t seen_rollbacks_ = 0;
};

}  // namespace rumor
