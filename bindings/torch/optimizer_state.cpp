#include "bindings/torch/optimizer_state.h"

#include <rumor/error.h>
#include <torch/optim/adagrad.h>
#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/rmsprop.h>
#include <torch/optim/sgd.h>

#include <algorithm>
#include <optional>
#include <sstream>

#include "core/util/text.h"

namespace rumor {
namespace {

namespace optim = torch::optim;

std::optional<std::vector<at::Tensor>> moments_of(const optim::OptimizerParamState& state) {
  if (const auto* it = dynamic_cast<const optim::SGDParamState*>(&state)) {
    return std::vector{it->momentum_buffer()};
  }
  if (const auto* it = dynamic_cast<const optim::AdamParamState*>(&state)) {
    return std::vector{it->exp_avg(), it->exp_avg_sq(), it->max_exp_avg_sq()};
  }
  if (const auto* it = dynamic_cast<const optim::AdamWParamState*>(&state)) {
    return std::vector{it->exp_avg(), it->exp_avg_sq(), it->max_exp_avg_sq()};
  }
  if (const auto* it = dynamic_cast<const optim::RMSpropParamState*>(&state)) {
    return std::vector{it->square_avg(), it->momentum_buffer(), it->grad_avg()};
  }
  if (const auto* it = dynamic_cast<const optim::AdagradParamState*>(&state)) {
    return std::vector{it->sum()};
  }
  return std::nullopt;
}

}  // namespace

std::string save_optimizer(const optim::Optimizer& optimizer) {
  torch::serialize::OutputArchive archive;
  optimizer.save(archive);
  std::ostringstream out;
  archive.save_to(out);
  return std::move(out).str();
}

void load_optimizer(optim::Optimizer& optimizer, std::string_view saved) {
  try {
    torch::serialize::InputArchive archive;
    archive.load_from(saved.data(), saved.size());
    optimizer.state().clear();
    optimizer.load(archive);
  } catch (const c10::Error& error) {
    throw InvalidArgument(
        cat("the checkpoint's optimizer does not fit this one: ", error.what_without_backtrace()));
  }
}

void clear_poisoned_state(optim::Optimizer& optimizer, bool jumped) {
  const auto is_poisoned = [](const at::Tensor& it) { return !it.isfinite().all().item<bool>(); };
  for (auto entry = optimizer.state().begin(); entry != optimizer.state().end();) {
    auto moments = entry->second ? moments_of(*entry->second) : std::nullopt;
    if (!moments) {
      entry = optimizer.state().erase(entry);
      continue;
    }
    std::erase_if(*moments, [](const at::Tensor& it) { return !it.defined(); });
    if (jumped || std::ranges::any_of(*moments, is_poisoned)) {
      for (const at::Tensor& moment : *moments) moment.zero_();
    }
    ++entry;
  }
}

}  // namespace rumor
