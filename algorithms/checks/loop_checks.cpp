#include "algorithms/checks/loop_checks.h"

#include <bit>
#include <cmath>

#include "core/util/text.h"

namespace rumor {
namespace {

// A GPU adds up a gradient in any order, so equal ones may differ in their last bits. The plain sum
// is the less exact, because most of its terms cancel.
bool are_alike(const FirstGradient& one, const FirstGradient& other) {
  return std::abs(one.magnitudes - other.magnitudes) <= 1e-6 * one.magnitudes &&
         std::abs(one.sum - other.sum) <= 1e-3 * std::abs(one.sum);
}

}  // namespace

LoopChecks::LoopChecks(const Membership& membership, const ValidatedOptions& options,
                       Outbox& outbox, Actions& actions)
    : membership_(membership),
      outbox_(outbox),
      actions_(actions),
      patience_(options.pace == "own" ? 200 : 16 + 2 * options.staleness) {}

void LoopChecks::on_step(const BindingState& binding, std::uint64_t progress) {
  if (load_ && progress >= load_->progress + patience_) judge_load();
  if (gradient_ || !binding.first_gradient) return;
  gradient_ = {(*binding.first_gradient)[0], (*binding.first_gradient)[1]};
  outbox_.push_back({kEveryone, *gradient_});
  compare_gradients();
}

void LoopChecks::on_load(std::uint64_t progress) {
  if (!load_) load_ = {progress, membership_.links()};
  outbox_.push_back({kEveryone, Loaded{progress}});
}

// Only on the links of the tree is a neighbour's notice sure to have come ahead of the result.
void LoopChecks::on_average() {
  if (!load_) return;
  const TreeNode& tree = membership_.member_list().tree();
  std::erase_if(load_->neighbours, [&](Rank id) {
    return id != tree.parent && std::ranges::count(tree.children, id) == 0;
  });
  judge_load();
}

void LoopChecks::receive(Rank from, const FirstGradient& gradient) {
  neighbours_gradients_[from] = gradient;
  compare_gradients();
}

void LoopChecks::on_close(Rank neighbour) {
  neighbours_gradients_.erase(neighbour);
  neighbours_loads_.erase(neighbour);
  if (load_) load_->neighbours.erase(neighbour);
}

void LoopChecks::compare_gradients() {
  for (const auto& [id, theirs] : neighbours_gradients_) {
    if (has_warned_of_gradients_ || !gradient_ || !are_alike(*gradient_, theirs)) continue;
    has_warned_of_gradients_ = true;
    actions_.warn(
        cat("its first gradient is identical to that of ", membership_.member_list().describe(id),
            ", so gossip gains nothing. Either they train on the same samples: give the "
            "data loader gossip.sampler(dataset). Or DDP already spans them: remove it."));
  }
}

void LoopChecks::judge_load() {
  const Load load = *std::exchange(load_, std::nullopt);
  std::vector<std::string> others;
  for (const Rank id : load.neighbours) {
    const auto theirs = neighbours_loads_.find(id);
    if (theirs == neighbours_loads_.end() || theirs->second + patience_ < load.progress)
      others.push_back(quote(membership_.member_list().name(id)));
  }
  // The warnings get rarer, since a program may do this on purpose.
  if (others.empty() || !std::has_single_bit(++lone_loads_)) return;
  actions_.warn(cat("loaded new weights at step ", load.progress, ", but ", some_of(others),
                    " did not. The loaded weights have been mixed with theirs. Load them on every "
                    "peer, or on the first peer before the gossip starts."));
}

}  // namespace rumor
