#include "daemon/data/labels.h"

#include <rumor/error.h>

#include <algorithm>
#include <cmath>

#include "core/util/text.h"

namespace rumor::daemon {
namespace {

[[noreturn]] void refuse_labels(const LabelledFile& file, const std::string& problem) {
  throw InvalidArgument(cat(file.labels_path.string(), " ", problem));
}

std::vector<double> numbers_of(const Table& table) {
  return std::visit([](const auto& it) { return std::vector<double>(it.begin(), it.end()); },
                    table.values);
}

bool has_fraction(double value) { return value != std::floor(value); }

Objective guess_objective(const Table& labels) {
  const std::vector<double> values = numbers_of(labels);
  const bool regresses = 2 * std::ranges::count_if(values, has_fraction) > std::ssize(values);
  return regresses ? Objective::kRegression : Objective::kClassification;
}

Samples with_classes(LabelledFile file) {
  constexpr std::string_view kAdvice = " For a regression, set data.task to regression.";
  const std::vector<double> values = numbers_of(file.labels);
  if (std::ssize(values) != file.inputs.shape[0]) {
    refuse_labels(file, cat("has ", values.size(), " labels for ", file.inputs.shape[0],
                            " samples. Give one class number per sample.", kAdvice));
  }
  std::vector<std::int64_t> labels;
  for (const double label : values) {
    if (label < 0 || label >= Dataset::kMaxClasses || has_fraction(label)) {
      refuse_labels(file, cat("has the label ", label, " for sample ", labels.size(),
                              ". Labels are whole numbers from 0 to ", Dataset::kMaxClasses - 1,
                              ".", kAdvice));
    }
    labels.push_back(static_cast<std::int64_t>(label));
  }
  return {std::move(file.inputs), std::move(labels)};
}

Samples with_targets(LabelledFile file, std::int64_t outputs) {
  const std::int64_t count = file.inputs.shape[0];
  std::vector<double> targets = numbers_of(file.labels);
  if (file.labels.shape[0] != count || std::ssize(targets) != count * outputs) {
    refuse_labels(file, cat("has the shape [", join(file.labels.shape), "], but needs [", count,
                            ", ", outputs, "]: one row of targets per sample."));
  }
  return {std::move(file.inputs), std::vector<std::int64_t>(count), std::move(targets)};
}

// Scales each target to mean 0 and deviation 1 over the training set.
void normalise_targets(Dataset& data) {
  const auto outputs = static_cast<std::size_t>(data.outputs);
  const auto count = static_cast<double>(data.train.labels.size());
  const std::vector<double>& stored = data.train.targets;
  for (std::size_t column = 0; column < outputs; ++column) {
    double sum = 0;
    double squares = 0;
    for (std::size_t i = column; i < stored.size(); i += outputs) sum += stored[i];
    const double mean = sum / count;
    for (std::size_t i = column; i < stored.size(); i += outputs)
      squares += (stored[i] - mean) * (stored[i] - mean);
    const double scale = squares > 1e-24 * mean * mean * count ? std::sqrt(squares / count) : 1;
    for (std::vector<double>* targets : {&data.train.targets, &data.test.targets}) {
      for (std::size_t i = column; i < targets->size(); i += outputs)
        (*targets)[i] = ((*targets)[i] - mean) / scale;
    }
    data.output_offset[column] = mean;
    data.output_scale[column] = scale;
  }
}

}  // namespace

Dataset attach_labels(LabelledFile train, LabelledFile test, const DataSpec& spec) {
  Dataset data;
  data.objective = spec.objective ? *spec.objective : guess_objective(train.labels);
  if (data.objective == Objective::kClassification) {
    data.train = with_classes(std::move(train));
    data.test = with_classes(std::move(test));
    data.outputs =
        1 + std::max(std::ranges::max(data.train.labels), std::ranges::max(data.test.labels));
    return data;
  }
  if (spec.dirichlet)
    refuse_labels(train, "holds the targets of a regression, but a dirichlet split needs classes.");
  data.outputs = std::ssize(numbers_of(train.labels)) / train.labels.shape[0];
  data.train = with_targets(std::move(train), data.outputs);
  data.test = with_targets(std::move(test), data.outputs);
  data.output_offset.assign(data.outputs, 0);
  data.output_scale.assign(data.outputs, 1);
  if (spec.normalise) normalise_targets(data);
  return data;
}

}  // namespace rumor::daemon
