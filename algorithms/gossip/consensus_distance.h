#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "core/backend/schedule.h"

namespace rumor {

/// Sums of squares, over a sample of the published weights.
struct ConsensusDistance {
  double weights = 0;
  std::vector<double> inputs{};  ///< Of their differences from each input's.

  /// The distance from that input, as a share of the weights' size.
  double relative(std::size_t input) const;
};

/// Against the replicas.
ConsensusDistance measure_gaps(const Schedule& schedule, Backend& backend,
                               std::span<const MixInput> inputs);
/// Against the whole weights that a pass is about to mix.
ConsensusDistance measure_whole_gaps(const Schedule& schedule, Backend& backend,
                                     const RoundPlan& pass);

/// Notices when `choco` diverges.
///
/// Peers always drift somewhat apart, and may start far apart. So it speaks only once they differ
/// by a good part of the weights' own size, and that has then grown several times over.
class DivergenceWatch {
 public:
  /// Returns a warning, if one is due.
  std::optional<std::string> check(const Compression& compression, const ConsensusDistance& sample);

 private:
  double mark_ = 0;    // The least distance since it became large; 0 while it is not.
  double growth_ = 0;  // At the last warning.
};

}  // namespace rumor
