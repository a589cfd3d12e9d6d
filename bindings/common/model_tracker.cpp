#include "bindings/common/model_tracker.h"

#include <rumor/error.h>

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "core/util/text.h"

namespace rumor {

void ModelTracker::Listing::add(Tensor tensor) {
  places[tensor.name] = tensors.size();
  tensors.push_back(std::move(tensor));
}

const ModelTracker::Tensor* ModelTracker::Listing::find(const std::string& name) const {
  const auto place = places.find(name);
  return place == places.end() ? nullptr : &tensors[place->second];
}

ModelTracker::Plan ModelTracker::read(const std::vector<Tensor>& model,
                                      const std::vector<Tensor>& optimized) {
  check_optimized(model, optimized);
  const auto before = [this](const Slot& it) {
    return accepted_ ? accepted_->find(it.name) : nullptr;
  };
  const std::vector<Slot> chosen = choose(model);
  Plan plan;
  plan.reopens =
      accepted_ && std::ranges::any_of(chosen, [&](const Slot& it) {
        return it.role != Role::kBuffer && (before(it) == nullptr || before(it)->role != it.role);
      });
  const bool keeps_layout = accepted_ && !plan.reopens;
  for (Slot slot : chosen) {
    const Tensor* old = before(slot);
    const std::string& form = model[*slot.index].form;
    const bool fits = old != nullptr ? old->form == form : !keeps_layout && !form.empty();
    if (slot.role == Role::kBuffer && !fits) {
      plan.loose.push_back(*std::exchange(slot.index, std::nullopt));
      if (old == nullptr) continue;
    }
    plan.slots.push_back(std::move(slot));
  }
  if (keeps_layout) plan.slots = keep_slots(plan.slots);
  last_read_ = {};
  for (const Slot& slot : plan.slots) {
    Tensor tensor = slot.index ? model[*slot.index] : *before(slot);
    tensor.role = slot.role;
    last_read_.add(std::move(tensor));
  }
  return plan;
}

bool ModelTracker::accept() {
  const std::optional<Listing> before = std::exchange(accepted_, last_read_);
  return before && std::ranges::any_of(before->tensors, [this](const Tensor& old) {
           const Tensor* now = accepted_->find(old.name);
           return old.role == Role::kWeight && now != nullptr && now->object != old.object;
         });
}

// A weight stays a weight while it is frozen, as when two networks of a GAN take turns.
std::vector<ModelTracker::Slot> ModelTracker::choose(const std::vector<Tensor>& model) const {
  std::vector<Slot> chosen;
  std::map<std::string_view, std::size_t> places;
  for (std::size_t index = 0; const Tensor& tensor : model) {
    const auto [place, added] = places.try_emplace(tensor.memory, chosen.size());
    if (added) chosen.push_back({tensor.name, tensor.role, index});
    const Tensor* before = accepted_ ? accepted_->find(tensor.name) : nullptr;
    if (tensor.role == Role::kWeight || (before != nullptr && before->role == Role::kWeight))
      chosen[place->second].role = Role::kWeight;
    ++index;
  }
  return chosen;
}

void ModelTracker::check_optimized(const std::vector<Tensor>& model,
                                   const std::vector<Tensor>& optimized) const {
  std::set<std::string_view> memories;
  for (const Tensor& tensor : model) memories.insert(tensor.memory);
  for (const Tensor& tensor : optimized) {
    if (memories.contains(tensor.memory)) continue;
    for (const Tensor& old :
         accepted_ ? std::span(accepted_->tensors) : std::span<const Tensor>()) {
      if (old.object != tensor.object) continue;
      throw InvalidArgument(cat("parameter ", quote(old.name),
                                " was replaced, but the optimizer still trains the old tensor. "
                                "Copy the new values into the old one instead."));
    }
    throw InvalidArgument(
        cat("the optimizer trains a tensor of shape ", tensor.name,
            " that is not in the model, so peers would never agree on it. Give Gossip a module "
            "that holds all trained tensors, such as a ModuleList. If the tensor is the master "
            "copy of a weight, give Gossip a ParameterList of the master copies."));
  }
}

// Puts the slots into the order that the engine knows.
std::vector<ModelTracker::Slot> ModelTracker::keep_slots(const std::vector<Slot>& chosen) const {
  std::vector<Slot> slots;
  for (const Tensor& old : accepted_->tensors) slots.push_back({old.name, old.role, std::nullopt});
  for (const Slot& slot : chosen) slots[accepted_->places.at(slot.name)].index = slot.index;
  for (const Slot& slot : slots) {
    if (slot.index || slot.role == Role::kBuffer) continue;
    throw InvalidArgument(cat("the model has changed since gossip began: parameter ",
                              quote(slot.name),
                              " is gone. Close the gossip on every peer, then start a new one."));
  }
  return slots;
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
