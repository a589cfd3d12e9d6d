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

/// What the algorithms must know about a codec, and what `rumor codecs` prints about it.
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
    kGather,  ///< Every peer's block travels, and each peer decodes them all.
    kVote,    ///< Like kGather, but the result is the sign of the mean.
    kRecode,  ///< Each peer in the tree decodes its children's blocks, and encodes their mean.
    kLinear,  ///< Peers share the key, and the floats after a 4-byte header are averaged.
  };

  std::string origin{};
  std::string bits{};                 ///< The bits per value, without a block's header.
  std::size_t block = kDefaultBlock;  ///< The default block length. 0 makes each tensor one block.
  bool block_is_fixed = false;
  bool fine = false;  ///< Whether it loses so little that `low_precision` can drop the loss.
  /// The default gamma under `choco`, or 0 if the error can be as large as the input.
  double gamma = 0;
  std::string instead{};  ///< If `gamma` is 0, a similar codec to suggest for `choco`.
  Memory memory = Memory::kResidual;
  float momentum = 0;
  Combine combine = Combine::kGather;
  /// Whether peers agree on the maximum of their proposals, or else on the mean.
  bool agrees_on_maximum = false;

  /// Whether the codec acts as part of the optimizer, with a momentum or a vote. Such a codec
  /// cannot be applied to changes of weights.
  bool needs_gradients() const { return momentum > 0 || combine == Combine::kVote; }
};

/// What a codec needs to encode one block, besides its values.
struct BlockContext {
  std::uint32_t key = 0;  ///< The key for `draw`. A decoder knows it only if the block includes it.
  std::uint64_t round = 0;
  std::size_t rows = 1;  ///< The first dimension of the block's tensor, or 1 for a vector.
  std::span<const float> state{};  ///< The block's state as `remember` left it. It starts as zeros.
  std::span<const float> agreed{};  ///< The values that the peers agreed on from their proposals.
};

/// Turns one block of float32 values into bytes and back. Every method may run on several threads
/// at once, and gives the same bits on every machine when called in IEEE mode.
class BlockCodec {
 public:
  explicit BlockCodec(CodecTraits traits) : traits_(std::move(traits)) {}
  virtual ~BlockCodec() = default;

  const CodecTraits& traits() const { return traits_; }

  virtual std::size_t max_bytes(std::size_t count) const = 0;

  /// Encodes one or more finite values, and returns the bytes written. It must return 0 if the
  /// values are all zero, and may return 0 if they would all decode to zero.
  virtual std::size_t encode(std::span<const float> values, const BlockContext& context,
                             std::byte* out) const = 0;

  /// The size of the block at the front of `bytes`, or nothing if it is malformed.
  /// A block that passes decodes to finite values.
  virtual std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                             std::size_t count) const = 0;

  /// Adds a well-formed block to `target`, with at most one addition per value, and returns the
  /// bytes read. `ahead` is the distance in values to the caller's next target, which the codec may
  /// prefetch.
  virtual std::size_t decode_add(const std::byte* block, std::span<float> target,
                                 std::size_t ahead) const = 0;

  /// Decodes a block into `target`, which will not be read soon. The writes may bypass the cache,
  /// so other threads see them only after a fence.
  virtual std::size_t decode(const std::byte* block, std::span<float> target) const;

  /// The factor that scales a block of a gradient before it is encoded, under `allreduce` with
  /// `Memory::kNone`.
  virtual float gain(std::size_t /*count*/) const { return 1; }

  /// The CUDA kernel that gives the same bytes in that round, if there is one.
  virtual std::optional<Kernel> kernel(std::uint64_t /*round*/) const { return std::nullopt; }

  // These are for a codec that keeps floats between rounds.

  virtual std::size_t state_size(std::size_t /*count*/, std::size_t /*rows*/) const { return 0; }
  /// Updates the state from an encoded block: this peer's own, or under `allreduce` the mean of
  /// all.
  virtual void remember(const std::byte* /*block*/, std::size_t /*count*/,
                        std::span<float> /*state*/) const {}

  // These are for a codec whose peers must agree on some floats before they encode, under
  // `allreduce`.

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
