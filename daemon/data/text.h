#pragma once

#include "daemon/data/dataset.h"

namespace rumor::daemon {

/// Cuts a file, or a folder's .txt files, into samples of `spec.context + 1` bytes. A folder's
/// test.txt is the test set. Without it, some samples at even distances are held out.
/// Throws InvalidArgument with the file and the cause.
Dataset load_text(const DataSpec& spec);

}  // namespace rumor::daemon
