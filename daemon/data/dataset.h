#pragma once

#include <cstdint>
#include <span>
#include <vector>

#include "daemon/data/data_file.h"
#include "daemon/job.h"

namespace rumor::daemon {

struct Samples {
  Table inputs;
  std::vector<std::int64_t> labels;
};

/// A classification task in memory.
struct Dataset {
  static constexpr std::int64_t kMaxClasses = 100'000;

  Samples train;
  Samples test;
  /// The shape of one sample: [features] or [channels, height, width].
  std::vector<std::int64_t> shape;
  std::int64_t classes = 0;
  /// A model sees (stored value - offset) / scale. Both have one entry per channel or feature.
  std::vector<double> offset;
  std::vector<double> scale;

  std::size_t sample_size() const;
  /// Writes these samples to `out`, as the model sees them.
  void gather(const Samples& samples, std::span<const std::size_t> indices, float* out) const;
};

/// Finds the files in a folder by their names, and reads them. Throws InvalidArgument with the
/// file and the cause.
Dataset load_dataset(const DataSpec& spec);

}  // namespace rumor::daemon
