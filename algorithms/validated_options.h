#pragma once

#include <rumor/options.h>

#include <string>
#include <utility>
#include <vector>

#include "core/codec/compression.h"

namespace rumor {

/// The options, checked.
struct ValidatedOptions {
  static constexpr int kMaxInterval = 100'000;
  static constexpr int kMaxStaleness = 1000;
  static constexpr int kMaxFloatSteps = 1'000'000'000;
  static constexpr std::size_t kMaxTermsBytes = 10'000;

  /// Throws InvalidArgument, naming the option.
  explicit ValidatedOptions(const Options& options);

  /// The names and values that all peers must share.
  std::vector<std::pair<std::string, std::string>> shared() const;

  std::string interval_text() const;
  /// Whether peers average gradients, and do not gossip.
  bool reduces() const { return compression.algorithm() == Algorithm::kAllreduce; }

  Compression compression;
  std::size_t interval;  ///< 0 for `auto`.
  bool overlap;
  bool broadcast;
  double failure_timeout;
  double start_timeout;
  std::size_t threads;  ///< 0 leaves the choice to the runtime.
  void* stream;
  std::size_t staleness;
  std::size_t min_peers;
  std::map<std::string, std::string> terms;
};

}  // namespace rumor
