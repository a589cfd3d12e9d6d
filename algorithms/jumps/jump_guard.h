#pragma once

#include <span>

#include "algorithms/node/executor.h"

namespace rumor {

/// No value may be NaN. Inf counts as the largest float.
float largest_magnitude(std::span<const float> values);

/// Finds the largest magnitude among the weight tensors of a flat copy, all of whose values are
/// finite.
Jump find_peak(const Layout& layout, std::span<const float> flat);

/// Says how far a weight may move at once before that is suspicious: several times the size of a
/// typical weight. Such a jump may still be honest, so the sync protocol compares it with the other
/// peers' before it rolls back. Only tasks may call this.
class JumpGuard {
 public:
  /// Honest peers' changes differ. So one may be this many times another peer's.
  static constexpr float kTolerance = 8;
  static bool dwarfs(float jump, float others) { return jump > kTolerance * others; }

  /// The references must outlive this.
  JumpGuard(const EngineContext& context, Executor& executor)
      : context_(context), executor_(executor) {}

  /// It is 0 while there is no limit, because all weights are zero or `check_jumps` is off.
  float limit() const { return limit_; }
  /// Whether a jump is too large for a peer to make alone.
  bool is_intolerable(const Jump& jump) const;
  /// Call this once per round. It measures the published weights, less and less often.
  void follow_weights();
  /// Raises the limit to at least that.
  void allow(float size);
  /// The user has loaded the live weights, so the neighbours may pull them back as far.
  void allow_live();
  /// Rolls back if the live weights have jumped. It is for when they must leave this peer at once.
  void check_live();

  /// How far a flat copy is from the published weights. It overwrites the copy.
  Jump distance_from_published(std::span<float> flat) const;
  /// How far the live weights are from the published ones. They must be finite.
  Jump measure_live() const;

 private:
  template <typename Visit>
  void visit_published(const Visit& visit) const;

  const EngineContext& context_;
  Executor& executor_;
  float limit_ = 0;
  std::uint64_t rounds_ = 0;
};

}  // namespace rumor
