#pragma once

#include <span>
#include <vector>

#include "algorithms/allreduce/remainder.h"
#include "algorithms/collectives/tree_mean.h"

namespace rumor {

/// The arithmetic of `allreduce`, on a flat copy of the gradient in host memory.
///
/// A collective may restart at any point, so only `apply` changes the state buffers.
class Reducer {
 public:
  /// The state buffers that the codecs need: any of an error memory, a momentum and a remainder.
  static std::vector<UpdateRule::State> states(const Schedule& schedule,
                                               const ValidatedOptions& options);

  /// The arguments must outlive this. `memory` holds the buffers that `states` lists.
  Reducer(const EngineContext& context, Rank self, std::span<float> codec_states,
          std::span<float> memory);

  /// The caller fills this before `offer`. After `apply`, it holds the mean.
  std::span<float> gradient() { return gradient_.as<float>(); }
  /// Takes part with the weight tensors that are `used`, or with none if the list is empty. Returns
  /// whether the peers must first agree on proposals in that round.
  bool offer(std::vector<bool> used, std::uint64_t round);
  /// Takes part with no tensors after all.
  void withdraw() { used_.clear(); }

  /// Returns one piece for the parent. At the root, it is a piece of the result for all peers.
  Payload combine(const Subtree& subtree);
  /// Decodes the result of the last `combine`, and updates the memory. Returns which weight tensors
  /// have a mean.
  std::vector<bool> apply(const Payload& result);

 private:
  bool gives(const Subtree& subtree) const { return subtree.includes_self && !used_.empty(); }
  void begin_attempt(const Subtree& subtree);
  void encode_own(const Subtree& subtree);
  Bytes combine_presence(const Subtree& subtree) const;
  bool keeps_remainder(const Segment& segment) const;
  void update_remainder(const Segment& segment, const Passage& passage, bool has_given);
  bool is_used(const Block& block) const;
  BlockContext block_context(const Segment& segment, const Block& block) const;
  std::span<const float> input(const Segment& segment, const Block& block,
                               std::vector<float>& room) const;
  Payload combine_proposals(const Subtree& subtree);
  Bytes encode(const Segment& segment) const;
  void apply(const Segment& segment, const Bytes& own, const Bytes& result);
  void remember(const Segment& segment, const Block& block, std::span<const float> sent);

  const EngineContext& context_;
  const Schedule& schedule_;
  const std::uint64_t seed_;
  const Rank self_;
  ThreadPool& threads_;
  const std::span<float> codec_states_;
  std::span<float> errors_;
  std::span<float> momenta_;
  std::span<float> remainder_;
  std::vector<std::size_t> weight_numbers_;  // Per tensor: its position among the weight tensors.
  const std::size_t proposal_size_;
  Bytes gradient_;
  std::vector<bool> used_;

  // These describe the last attempt.
  std::uint64_t round_ = 0;
  bool exact_ = false;
  Agreed agreed_;
  Payload own_;
  std::vector<Passage> passages_;
};

}  // namespace rumor
