#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/backend.h"
#include "core/schedule.h"

namespace rumor {

/// Notices when `choco` diverges, from a sample of the published weights and the replicas.
///
/// Peers always drift somewhat apart, and may start far apart. So it speaks only once they differ
/// by a good part of the weights' own size, and that has then grown several times over.
class DriftWatch {
 public:
  /// Call it after each round that was mixed. Returns a warning, if one is due.
  std::optional<std::string> check(const Schedule& schedule, Backend& backend,
                                   std::span<const MixInput> inputs);

 private:
  std::uint64_t rounds_ = 0;
  double mark_ = 0;    // The least distance since it became large; 0 while it is not.
  double growth_ = 0;  // At the last warning.
};

}  // namespace rumor
