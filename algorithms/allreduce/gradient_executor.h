#pragma once

#include <optional>
#include <string_view>
#include <vector>

#include "algorithms/allreduce/reducer.h"
#include "algorithms/node/services.h"

namespace rumor {

/// The caller's gradients. With none, a step reduces how the weights have changed since the last.
using Gradients = std::optional<std::vector<TensorView>>;

/// The tensor work of `allreduce`: moves values between the caller's tensors and the Reducer. Only
/// tasks may call it.
class GradientExecutor {
 public:
  /// The peer fails after this many unusable gradients in a row. The limit is high because a loss
  /// scale may start far too high.
  static constexpr std::size_t kMaxBadGradients = 50;

  struct Reading {
    std::uint64_t round = 0;
    bool takes_checksum = false;
    bool skips_gradients = false;  ///< This peer only takes the others' mean.
  };

  /// `services` must outlive this.
  explicit GradientExecutor(Services& services)
      : context_(services.context),
        executor_(services.executor),
        guard_(services.jump_guard),
        compared_jump_(services.compared_jump),
        reducer_(context_, services.self(), executor_.codec_states(), executor_.rule_states()) {}

  /// Copies this peer's input into the reducer. Returns its state, without round and progress.
  CallerState read_input(const Gradients& gradients, const Reading& reading);
  Payload combine(const Subtree& subtree);
  /// Takes the mean of the weights. Returns whether it leaves this peer out because of a jump.
  bool align(const Result& result);
  /// Writes the mean into the gradients, and returns the outcome of a ReduceRequest. Without
  /// gradients, it adds the mean to the weights of the last step.
  Payload apply(const Gradients& gradients, const Payload& mean);
  /// Keeps the weights after an optimizer step, for the next rollback or the next change.
  void end_step();

 private:
  void read_gradients(std::span<const TensorView> views, std::vector<bool>& used);
  Jump read_changes();
  void leave_out(std::size_t tensor, std::string_view fault);

  const EngineContext& context_;
  Executor& executor_;
  JumpGuard& guard_;
  ComparedJump& compared_jump_;
  Reducer reducer_;
  Jump peak_;                 // The largest value of this peer's gradients.
  float usual_peak_ = 0;      // The same for all peers' recent gradients.
  bool is_left_out_ = false;  // The mean leaves this peer's current gradients out.
  bool is_captured_ = false;  // p already equals x, including the extra bits of 16-bit masters.
  std::size_t bad_gradients_ = 0;
  std::uint64_t seen_rollbacks_ = 0;
};

}  // namespace rumor
