#pragma once

#include <cstddef>
#include <functional>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <string_view>

#include "core/codec/block_codec.h"

namespace rumor {

using MakeCodec = std::function<std::unique_ptr<BlockCodec>(CodecSpec&)>;

/// Codecs that a program adds to the built-in ones, by name.
struct ExtraCodecs {
  std::map<std::string, MakeCodec> makers;
};

/// What an encoder needs besides the values. It is the same for all blocks of a round.
struct EncodeContext {
  std::uint64_t key = 0;  ///< From `round_key`. It seeds the codec's random numbers.
  std::uint64_t round = 0;
  std::span<float> states{};  ///< What the codecs keep between rounds, for all blocks.
};

/// A block codec, and the size of its blocks.
class Codec {
 public:
  /// Throws InvalidArgument for an unknown name or option, or if the codec does not suit that use.
  explicit Codec(std::string_view spec, CodecUse use = CodecUse::kStandalone,
                 const ExtraCodecs* extra = nullptr);

  const std::string& spec() const { return spec_; }
  const BlockCodec& blocks() const { return *blocks_; }
  const CodecTraits& traits() const { return blocks_->traits(); }
  /// Its options, with their defaults.
  const CodecSpec::Settings& options() const { return options_; }
  bool suits(CodecUse use) const;
  /// The length of a full block in a tensor of `count` values.
  std::size_t block_size(std::size_t count) const { return block_ == 0 ? count : block_; }

  /// The most bytes that a tensor of `count` values takes.
  std::size_t max_bytes(std::size_t count) const;
  /// The floats of state that the codec keeps for a tensor whose first dimension is `rows`.
  std::size_t state_size(std::size_t count, std::size_t rows) const;
  /// Encodes one tensor, and returns the bytes written. `context.states` must have `state_size`
  /// floats. Throws InvalidArgument if a value is not finite.
  std::size_t encode(std::span<const float> values, std::size_t rows, const EncodeContext& context,
                     std::byte* out) const;
  /// Both throw InvalidArgument if the payload is malformed or holds another number of values.
  void check(std::span<const std::byte> payload, std::size_t count) const;
  void decode(std::span<const std::byte> payload, std::span<float> values) const;

 private:
  std::shared_ptr<const BlockCodec> blocks_;
  std::size_t block_;
  std::string spec_;
  CodecSpec::Settings options_;
};

}  // namespace rumor
