#pragma once

#include <rumor/options.h>

#include <string>
#include <utility>
#include <vector>

#include "algorithms/algorithm.h"
#include "algorithms/collectives/buffer_rules.h"
#include "core/codec/compression.h"

namespace rumor {

/// Options that have passed all checks, each in the one spelling that peers compare.
struct ValidatedOptions : Options {
  /// Throws InvalidArgument, naming the option.
  explicit ValidatedOptions(const Options& options);

  /// The names and values that all peers must share.
  std::vector<std::pair<std::string, std::string>> shared() const;
  bool broadcasts() const { return init == "broadcast"; }
  bool keeps_remainder() const { return remainder == "keep"; }

  const Algorithm& registry_entry;
  Compression compression;
  BufferRules buffer_rules;
  std::size_t fixed_interval = 0;  ///< 0 for `interval: auto`.
};

}  // namespace rumor
