#pragma once

#include <filesystem>

#include "daemon/data/dataset.h"

namespace rumor::daemon {

struct LabelledFile {
  Table inputs;
  Table labels;
  std::filesystem::path labels_path;
};

/// Makes a data set whose inputs are still as they were stored. Unless `spec` says what the labels
/// are, they are targets of a regression if most have a fraction, and otherwise classes. Throws
/// InvalidArgument if they do not fit.
Dataset attach_labels(LabelledFile train, LabelledFile test, const DataSpec& spec);

}  // namespace rumor::daemon
