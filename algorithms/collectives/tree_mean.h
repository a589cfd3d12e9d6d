#pragma once

#include <rumor/tensor.h>

#include <vector>

#include "algorithms/node/executor.h"
#include "algorithms/node/messages.h"

// The arithmetic of `average()`.
//
// The payload of a mean is a flat copy of the weights, followed by one part for each buffer and
// float64 weight. Floats travel as float64. Other buffers are empty on the way up the tree, and are
// the root's own on the way down.
//
// More parts may follow: on the way up, the report of frozen_tensors.h; and on the way down, one
// per frozen tensor and then the root's attachment.
namespace rumor {

/// What a peer combines into one piece of the mean of its subtree.
struct Subtree {
  Decision decision;
  std::size_t piece = 0;                ///< The pieces are combined in order.
  std::vector<PartialMean> children{};  ///< Only those to which some peer contributed.
  bool includes_self = true;            ///< Whether this peer's own values count.
  bool has_silent_child = false;        ///< No peer of some child's subtree has contributed.
  bool is_root = false;
  bool is_alone = false;  ///< There are no other peers, so nothing travels.
};

/// Takes the mean of this peer's tensors and its children's means, each weighted by its number of
/// peers. Only tasks may call it.
class TreeMean {
 public:
  /// The references must outlive this. Throws InvalidArgument if the option `buffers` does not suit
  /// the model.
  TreeMean(const EngineContext& context, Executor& executor);

  /// Returns the payload of that piece. Piece 0 reads the weights.
  Payload combine(Subtree subtree);

 private:
  void append_buffers(const Subtree& subtree, Payload& mean);
  void combine_floats(const TensorInfo& tensor, std::span<double> own, std::size_t part,
                      const Subtree& subtree);
  void append_frozen(const Subtree& subtree, Payload& mean);

  const EngineContext& context_;
  Executor& executor_;
  Bytes flat_;
};

/// Whether this is the payload of a Result.
[[nodiscard]] bool is_valid_mean(const Layout& layout, const Payload& mean);
[[nodiscard]] bool is_valid_piece_of_mean(const EngineContext& context, const PartialMean& piece);

/// Sets the tensors and the published weights to a valid final mean.
void adopt_mean(Executor& executor, const Payload& mean);

/// The weights and buffers of a valid final mean, each in its own type. The frozen tensors that it
/// replaces follow them.
std::vector<Array> unpack_mean(const Layout& layout, const Payload& mean);

/// The attachment of a valid final mean, which is empty if it has none.
Bytes attachment_of(const Layout& layout, const Payload& mean);

/// The weights in a flat copy, as float32.
std::vector<Array> unpack_flat(const Layout& layout, const Bytes& flat);

}  // namespace rumor
