#pragma once

#include <rumor/options.h>

#include <cstdint>
#include <span>
#include <string>
#include <variant>

namespace rumor {

/// One field of `Options`. Validation, the handshake, Python's keywords, the keys of a job file and
/// the fingerprint in rumord's checkpoints all follow the table of these.
struct OptionInfo {
  enum Flags : unsigned {
    kShared = 1,        ///< All peers must agree on it, and the handshake compares it.
    kPerAlgorithm = 2,  ///< Only the algorithms that list it take it.
    kJobKey = 4,        ///< A job file may set it under `gossip`.
    kFingerprint = 8,   ///< rumord's checkpoints record it.
  };

  /// The value as peers compare it.
  std::string text(const Options& options) const;
  bool has(Flags flag) const { return (flags & flag) != 0; }

  const char* name;
  std::variant<std::string Options::*, Interval Options::*, bool Options::*, int Options::*,
               std::uint64_t Options::*, double Options::*, std::optional<double> Options::*>
      field;
  unsigned flags = 0;
  /// The range of a number.
  double least = 0;
  double most = 0;
};

/// The options that have a plain value. The handshake reports the first difference in this order.
std::span<const OptionInfo> option_table();

}  // namespace rumor
