#pragma once

#include <optional>
#include <span>
#include <vector>

#include "core/backend/backend.h"
#include "core/backend/cpu/copies.h"
#include "core/backend/cpu/kernels.h"
#include "core/backend/cpu/minmax_round.h"

namespace rumor::cpu {

/// Runs a round on one segment at a time, for one thread. Its buffers hold only one block, and so
/// stay in cache. `index` is the segment's position in its round.
class BlockKernel {
 public:
  /// Both arguments must outlive this.
  BlockKernel(const Copies& copies, const UpdateRule& rule) : copies_(&copies), rule_(&rule) {}

  LiveWeights::Buffers& buffers() { return buffers_; }
  std::span<float> room(std::size_t count) { return at_least(diff_, count); }

  void mix(const Segment& segment, std::size_t index, const RoundPlan& plan);
  /// Encodes the segment into `out`, and returns the bytes written. With `mixes`, it mixes each
  /// block just before it encodes it.
  std::size_t publish(const Segment& segment, std::size_t index, const RoundPlan& plan, bool mixes,
                      std::byte* out);
  /// Writes what `publish` would, and changes nothing else.
  std::size_t predict_diff(const Segment& segment, std::size_t index, const RoundPlan& plan,
                           std::byte* out);

  /// The first tensor that `publish` has found not to be finite, since the last call.
  std::optional<std::size_t> take_non_finite() { return std::exchange(non_finite_, std::nullopt); }
  /// Whether `publish` has withheld a block since the last call.
  bool take_has_withheld() { return std::exchange(has_withheld_, false); }

 private:
  bool is_jump(std::span<const float> diff) const;
  void open(const Segment& segment, std::size_t index, const RoundPlan& plan, bool mixes);
  bool sends_weights() const { return rule_->sends == UpdateRule::Sends::kWeights; }
  bool has_minmax_kernel(const Block& block) const;
  MinMaxBlock open_minmax(const Block& block);
  void update_replicas(const Block& block);
  void update_replica_copies(const Block& block);
  void run_ops(std::span<const BlockOp> ops, const Block& block, std::span<float> x);
  void mix_block(const Block& block, std::span<float> x);
  Published publish_diff(const Block& block, SegmentWriter& writer);
  Published publish_weights(const Block& block, SegmentWriter& writer);
  Published publish_minmax_diff(const Block& block, SegmentWriter& writer);

  const Copies* copies_;
  const UpdateRule* rule_;
  LiveWeights::Buffers buffers_;
  std::vector<float> diff_;
  std::vector<float> replica_copies_;  // One block for each input.
  std::optional<std::size_t> non_finite_;
  bool has_withheld_ = false;

  // These describe the segment that `open` was last called for.
  const RoundPlan* plan_ = nullptr;
  const BlockCodec* codec_ = nullptr;
  unsigned minmax_bits_ = 0;
  std::span<const MixInput> inputs_;
  std::vector<SegmentReader> readers_;
  std::vector<Pull> pulls_;
  std::vector<MinMaxPull> minmax_pulls_;
};

}  // namespace rumor::cpu
