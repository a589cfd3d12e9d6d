#include "algorithms/reduction.h"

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
    return ApplyTask{gradients_, std::move(result->payload)};
  }
  stage_ = Stage::kAlign;
  aligned_ = result->standing;
  return AdoptTask{std::move(result->payload)};
}

Payload Reduction::finish(TaskResult result) {
  if (stage_ == Stage::kStage) {
    stage_ = Stage::kCollective;
    Standing standing = result.standing;
    standing.progress = rounds_.clock().progress;
    standing.round = rounds_.clock().round;
    apart_ = standing.apart = standing.apart || apart_;
    collectives_.begin(Purpose::kReduce, {}, standing);
    return {};
  }
  if (stage_ == Stage::kAlign) {
    rounds_.skip_to(aligned_.round, aligned_.progress);
    apart_ = false;
    ++alignments_;
    // The changes of the weights are in their mean already.
    stage_ = gradients_ ? Stage::kStage : Stage::kIdle;
    return {};
  }
  stage_ = Stage::kIdle;
  reduced_ = std::exchange(gradients_, std::nullopt).has_value();
  return std::move(result.payload);
}

}  // namespace rumor
