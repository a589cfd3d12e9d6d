#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/data/data_file.h"
#include "daemon/job.h"

namespace rumor::daemon {

struct Samples {
  Table inputs;
  /// One class per sample. Without classes, they are all 0.
  std::vector<std::int64_t> labels;
  /// For regression: `Dataset::outputs` numbers per sample, as the model must predict them.
  std::vector<double> targets{};
};

/// The training and the test samples, in memory. A sample of text is a run of bytes, in which each
/// byte but the first is a target.
struct Dataset {
  static constexpr std::int64_t kMaxClasses = 100'000;

  Samples train;
  Samples test;
  /// The shape of one sample: [features] or [channels, height, width].
  std::vector<std::int64_t> shape;
  Objective objective = Objective::kClassification;
  std::int64_t outputs = 0;  ///< How many classes there are, or targets per sample.
  /// A model sees (stored value - offset) / scale. Both have one entry per channel or feature.
  std::vector<double> offset;
  std::vector<double> scale;
  /// For regression: a stored target is (the model's output) * scale + offset.
  std::vector<double> output_offset{};
  std::vector<double> output_scale{};

  std::size_t sample_size() const;
  /// Writes these samples to `out`, as the model sees them.
  void gather(const Samples& samples, std::span<const std::size_t> indices, float* out) const;
};

/// Finds the files in a folder by their names, and reads them. Throws InvalidArgument with the
/// file and the cause.
Dataset load_dataset(const DataSpec& spec);

}  // namespace rumor::daemon
