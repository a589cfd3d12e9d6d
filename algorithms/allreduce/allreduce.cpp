#include "algorithms/allreduce/allreduce.h"

#include <bit>

#include "core/util/text.h"

namespace rumor {

void Reduction::begin(std::optional<std::vector<TensorView>> gradients) {
  gradients_ = std::move(gradients);
  stage_ = Stage::kStage;
}

std::optional<Task> Reduction::next_task() {
  const Clock& clock = rounds_.clock();
  if (stage_ == Stage::kStage) {
    const bool checks = std::exchange(doubtful_, false) || clock.progress % kCheckEvery == 0;
    return StageTask{gradients_, clock.round + 1, checks};
  }
  if (stage_ != Stage::kCollective) return std::nullopt;
  std::optional<Result> result = collectives_.take_result();
  if (!result) return std::nullopt;
  if (result->purpose == Purpose::kReduce) {
    stage_ = Stage::kApply;
    if (result->caller_state.unchecked) doubt();
    return ApplyTask{gradients_, std::move(result->payload)};
  }
  stage_ = Stage::kAlign;
  aligned_ = result->caller_state;
  return AdoptTask{std::move(result->payload)};
}

Payload Reduction::finish(TaskResult result, std::vector<Notice>& notices) {
  if (stage_ == Stage::kStage) {
    stage_ = Stage::kCollective;
    CallerState caller_state = result.caller_state;
    caller_state.progress = rounds_.clock().progress;
    caller_state.round = rounds_.clock().round;
    apart_ = caller_state.out_of_sync = caller_state.out_of_sync || apart_;
    collectives_.begin(Purpose::kReduce, {}, caller_state);
    return {};
  }
  if (stage_ == Stage::kAlign) {
    rounds_.skip_to(aligned_.round, aligned_.progress);
    apart_ = false;
    // Less and less often, since they may never cease.
    if (std::has_single_bit(++alignments_)) notices.push_back(describe_alignment());
    // The changes of the weights are in their mean already.
    stage_ = gradients_ ? Stage::kStage : Stage::kIdle;
    return {};
  }
  stage_ = Stage::kIdle;
  reduced_ = std::exchange(gradients_, std::nullopt).has_value();
  return std::move(result.payload);
}

Notice Reduction::describe_alignment() const {
  if (gradients_ && aligned_.changes) {
    return {
        Notice::Level::kWarning,
        "another peer takes steps without reduce_gradients(), so this one's gradient has to wait. "
        "All peers must run the same loop."};
  }
  return {Notice::Level::kInfo,
          cat("the peers' weights or steps differed, and were aligned at step ", aligned_.progress,
              " (", alignments_, " in all)")};
}

}  // namespace rumor
