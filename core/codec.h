#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace rumor {

/// A codec string, such as `minmax8:block=0`, taken apart. A codec takes the options that it knows.
class CodecSpec {
 public:
  explicit CodecSpec(std::string_view text);

  const std::string& name() const { return name_; }
  std::int64_t take_integer(std::string_view key, std::int64_t fallback, std::int64_t least,
                            std::int64_t most);
  /// Refuses the options that nothing took. Returns the one spelling of this codec that peers
  /// compare: lower case, with defaults left out.
  std::string finish() const;
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  std::string text_;
  std::string name_;
  std::map<std::string, std::string> untaken_;
  std::vector<std::string_view> known_;
  std::vector<std::string> changed_;
};

/// Turns one block of float32 values into bytes and back. Every method may run on several threads
/// at once, and gives the same bits on every machine when called in IEEE mode.
class BlockCodec {
 public:
  virtual ~BlockCodec() = default;

  virtual std::size_t max_bytes(std::size_t count) const = 0;

  /// Encodes one or more finite values and returns the bytes written.
  /// Returns 0 if they would all decode to zero.
  virtual std::size_t encode(std::span<const float> values, std::byte* out) const = 0;

  /// The size of the block at the front of `bytes`, or nothing if it is malformed.
  /// A block that passes decodes to finite values.
  virtual std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                             std::size_t count) const = 0;

  /// Adds a well-formed block to `target`, and returns the bytes read. The caller's next target
  /// lies `ahead` values on, and the codec may prefetch it.
  virtual std::size_t decode_add(const std::byte* block, std::span<float> target,
                                 std::size_t ahead) const = 0;
};

/// A block codec, and the size of its blocks.
class Codec {
 public:
  static constexpr std::size_t kDefaultBlock = 2048;

  /// Throws InvalidArgument for an unknown name or option.
  explicit Codec(std::string_view spec);

  const std::string& spec() const { return spec_; }
  const BlockCodec& blocks() const { return *blocks_; }
  /// The length of a full block in a tensor of `count` values.
  std::size_t block_size(std::size_t count) const { return block_ == 0 ? count : block_; }

  /// Encodes one tensor. Throws InvalidArgument if a value is not finite.
  std::vector<std::byte> encode(std::span<const float> values) const;
  /// Both throw InvalidArgument if the payload is malformed or holds another number of values.
  void check(std::span<const std::byte> payload, std::size_t count) const;
  void decode(std::span<const std::byte> payload, std::span<float> values) const;

 private:
  std::shared_ptr<const BlockCodec> blocks_;
  std::size_t block_;
  std::string spec_;
};

}  // namespace rumor
