#pragma once

#include <cstddef>
#include <optional>
#include <string>
#include <vector>

#include "core/backend/schedule.h"

namespace rumor {

/// A block of one of the arrays that an update rule works on, times a factor.
struct Operand {
  std::size_t array = 0;
  float factor = 1;

  bool operator==(const Operand&) const = default;
  friend constexpr Operand operator*(float factor, Operand it) {
    return {it.array, factor * it.factor};
  }
};

/// The live weights x, which the optimizer trains.
inline constexpr Operand kLive{0};
/// The published weights p, which the neighbours' replicas equal. A rule may only read them.
inline constexpr Operand kPublished{1};
/// The sum over the neighbours of weight * (replica - p). Only `UpdateRule::mix` may use it.
inline constexpr Operand kPull{2};
/// The array index of a rule's first state buffer.
inline constexpr std::size_t kFirstState = 3;

/// target = first + second, value by value. Without `second`, target = first.
struct BlockOp {
  Operand target;
  Operand first;
  std::optional<Operand> second{};

  bool operator==(const BlockOp&) const = default;
};

/// The arithmetic of an algorithm, as data that every back end can run on each block of weights.
///
/// A round first runs `mix` on the blocks that the neighbours sent. For each block that this peer
/// sends, it then runs `before_send`, encodes the block, updates p and runs `after_send`.
///
/// If a block to be sent holds NaN or Inf, the back end sends no change and sets x = p. If a block
/// of state becomes NaN or Inf, the back end sets it to zero.
struct UpdateRule {
  enum class Sends {
    kDiffs,    ///< q = encode(x - p);  p += decode(q). Each neighbour adds q to its replica.
    kWeights,  ///< q = encode(x);  p = decode(q). The neighbours keep no replicas.
    kOffers,   ///< Pairwise gossip, whose passes turn.h describes. It takes no block operations.
    kNothing,  ///< The sync protocol does the arithmetic itself.
  };

  /// One float per weight, zero at the start. The engine allocates it and saves it in checkpoints.
  struct State {
    std::string name;
    /// Whether a peer that joins the run starts from a neighbour's values.
    bool given_to_joiners = false;
  };

  /// Declares a state buffer, and returns the operand for it.
  Operand add_state(State state) {
    states.push_back(std::move(state));
    return {kFirstState + states.size() - 1};
  }

  float pull_scale(const Segment& segment) const {
    return segment.codec_index < pull_scales.size() ? pull_scales[segment.codec_index] : 1;
  }

  bool keeps_replicas() const { return sends == Sends::kDiffs || sends == Sends::kOffers; }
  /// Whether the mix is just x += pull.
  bool has_plain_mix() const { return mix.size() == 1 && mix[0] == BlockOp{kLive, kLive, kPull}; }
  /// Whether all that follows a send is x = p, which drops the error of the codec.
  bool drops_codec_error() const {
    return after_send.size() == 1 && after_send[0] == BlockOp{kLive, kPublished};
  }
  /// Whether the SIMD and CUDA kernels can run the whole rule in one visit to a block.
  bool has_fused_kernels() const {
    return sends == Sends::kDiffs && has_plain_mix() && before_send.empty() &&
           (after_send.empty() || drops_codec_error());
  }

  Sends sends = Sends::kDiffs;
  std::vector<State> states{};
  std::vector<BlockOp> mix = {{kLive, kLive, kPull}};
  std::vector<BlockOp> before_send{};
  std::vector<BlockOp> after_send{};
  /// Multiplies the pull, for each of `Compression::codecs()`. The default is 1, which is also the
  /// scale during the float steps.
  std::vector<float> pull_scales{};
  /// If this is set, the peer warns when its distance from the neighbours keeps growing, and ends
  /// the warning with this text.
  std::string divergence_advice{};
};

}  // namespace rumor
