#include "bindings/common/model_tracker.h"

#include <rumor/error.h>

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {

std::vector<std::pair<std::size_t, Role>> ModelTracker::read(const std::vector<Tensor>& model,
                                                             const std::vector<Tensor>& optimized) {
  std::vector<std::pair<std::size_t, Role>> chosen;
  std::map<std::string_view, std::size_t> places;
  for (std::size_t index = 0; const Tensor& tensor : model) {
    const auto [place, added] = places.try_emplace(tensor.memory, chosen.size());
    if (added) chosen.emplace_back(index, tensor.role);
    // A weight stays a weight while it is frozen, as when two networks of a GAN take turns.
    const auto before = accepted_.find(tensor.name);
    if (tensor.role == Role::kWeight ||
        (before != accepted_.end() && before->second.role == Role::kWeight)) {
      chosen[place->second].second = Role::kWeight;
    }
    ++index;
  }
  for (const Tensor& tensor : optimized) {
    if (places.contains(tensor.memory)) continue;
    for (const auto& [name, old] : accepted_) {
      if (old.object != tensor.object) continue;
      throw InvalidArgument(cat("parameter ", quote(name),
                                " was replaced, but the optimizer still trains the old tensor. "
                                "Copy the new values into the old one instead."));
    }
    throw InvalidArgument(
        cat("the optimizer trains a tensor of shape ", tensor.name,
            " that is not in the model, so peers would never agree on it. Give Gossip a module "
            "that holds all trained tensors, such as a ModuleList."));
  }
  last_read_.clear();
  for (const auto& [index, role] : chosen)
    last_read_[model[index].name] = {.object = model[index].object, .role = role};
  return chosen;
}

bool ModelTracker::accept() {
  const auto before = std::exchange(accepted_, last_read_);
  return std::ranges::any_of(before, [this](const auto& old) {
    const auto now = accepted_.find(old.first);
    return old.second.role == Role::kWeight &&
           (now == accepted_.end() || now->second.object != old.second.object);
  });
}

ModelTracker::Effects ModelTracker::effects_since_last_call(const Stats& stats) {
  const Stats before = std::exchange(stats_, stats);
  const bool rolled_back = stats.rollbacks != before.rollbacks;
  const bool took_all =
      stats.alignments != before.alignments || stats.adoptions != before.adoptions;
  return {.rolled_back = rolled_back,
          .jumped = stats.jumps != before.jumps,
          .wrote_weights = rolled_back || took_all || stats.rounds != before.rounds,
          .wrote_buffers = took_all};
}

}  // namespace rumor
