#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "core/codec/builtin/formulas.h"
#include "core/codec/codec_spec.h"

namespace rumor {

inline constexpr std::size_t kDefaultBlock = 2048;

/// What the algorithms must know of a codec, and what `rumor codecs` says of it.
struct CodecTraits {
  /// What a peer keeps from one gradient to the next under `allreduce`.
  enum class Memory {
    kNone,
    kResidual,  ///< e += g;  send C(e);  e -= C(e)
    kMomentum,  ///< u = momentum * u + (1 - momentum) * g;  send C(u)
    kDgc,       ///< u = momentum * u + g;  e += u;  send C(e);  both are zeroed where sent
  };

  /// How the blocks of several peers become their mean under `allreduce`.
  enum class Combine {
    kGather,  ///< All travel, and are decoded into one accumulator.
    kVote,    ///< The same, and the result is its sign.
    kRecode,  ///< Each peer on the way decodes them, and encodes their mean.
    kLinear,  ///< Peers share the key, and the floats after a 4-byte header are averaged.
  };

  std::string origin{};
  std::string bits{};                 ///< A value, before a block's header.
  std::size_t block = kDefaultBlock;  ///< The default; 0 makes each tensor one block.
  bool block_is_fixed = false;
  bool fine = false;      ///< Whether `low_precision` can drop what it loses.
  double gamma = 0;       ///< The default under `choco`; 0 if it is no contraction.
  std::string instead{};  ///< If it is none: a codec of its kind that is.
  Memory memory = Memory::kResidual;
  float momentum = 0;
  Combine combine = Combine::kGather;
  bool agrees_on_maximum = false;  ///< Of the peers' proposals. Else on their mean.

  /// Whether it changes what the optimizer does, and not only how exactly.
  bool needs_gradients() const { return momentum > 0 || combine == Combine::kVote; }
};

/// Where and when a block is encoded.
struct BlockContext {
  std::uint32_t key = 0;  ///< For `draw`. A decoder knows it only if the block holds it.
  std::uint64_t round = 0;
  std::size_t rows = 1;             ///< Its tensor's first dimension, or 1 for a vector.
  std::span<const float> state{};   ///< As `remember` left it; zeros at first.
  std::span<const float> agreed{};  ///< From all peers' proposals.
};

/// Turns one block of float32 values into bytes and back. Every method may run on several threads
/// at once, and gives the same bits on every machine when called in IEEE mode.
class BlockCodec {
 public:
  explicit BlockCodec(CodecTraits traits) : traits_(std::move(traits)) {}
  virtual ~BlockCodec() = default;

  const CodecTraits& traits() const { return traits_; }

  virtual std::size_t max_bytes(std::size_t count) const = 0;

  /// Encodes one or more finite values and returns the bytes written.
  /// Returns 0 if they are all zero, and may if they would all decode to zero.
  virtual std::size_t encode(std::span<const float> values, const BlockContext& context,
                             std::byte* out) const = 0;

  /// The size of the block at the front of `bytes`, or nothing if it is malformed.
  /// A block that passes decodes to finite values.
  virtual std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                             std::size_t count) const = 0;

  /// Adds a well-formed block to `target`, with at most one addition to each value, and returns the
  /// bytes read. The caller's next target lies `ahead` values on, and the codec may prefetch it.
  virtual std::size_t decode_add(const std::byte* block, std::span<float> target,
                                 std::size_t ahead) const = 0;

  /// The same into zeros, for a target that will not be read soon. Other threads need a fence to
  /// see it.
  virtual std::size_t decode(const std::byte* block, std::span<float> target) const;

  /// What a block of a gradient is multiplied by first, under `allreduce` with no memory.
  virtual float gain(std::size_t /*count*/) const { return 1; }

  /// The CUDA kernel that gives the same bytes in that round, if there is one.
  virtual std::optional<Kernel> kernel(std::uint64_t /*round*/) const { return std::nullopt; }

  // For a codec that keeps floats between rounds.

  virtual std::size_t state_size(std::size_t /*count*/, std::size_t /*rows*/) const { return 0; }
  /// `block` is this peer's, or under `allreduce` the mean of all.
  virtual void remember(const std::byte* /*block*/, std::size_t /*count*/,
                        std::span<float> /*state*/) const {}

  // For a codec whose peers agree on some floats, under `allreduce`, before they encode.

  virtual std::size_t proposal_size(std::size_t /*count*/, std::size_t /*rows*/) const { return 0; }
  virtual void propose(std::span<const float> /*values*/, const BlockContext& /*context*/,
                       std::span<float> /*proposal*/) const {}
  virtual std::size_t decode_agreed(const std::byte* block, std::span<const float> /*agreed*/,
                                    std::span<float> target) const {
    return decode_add(block, target, 0);
  }

 private:
  CodecTraits traits_;
};

}  // namespace rumor
