#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/codec/codec.h"
#include "core/tensor/layout.h"

namespace rumor {

/// The codec of each tensor: the option `codec`, taken apart. It is one codec,
/// then any exceptions, as in `sign; fp32 for size<4096; minmax8 for *.bias`.
class Compression {
 public:
  static constexpr std::size_t kMaxBytes = 10'000;

  /// Throws InvalidArgument.
  Compression(std::string_view text, CodecUse use, const ExtraCodecs* extra = nullptr);

  /// The one spelling that peers compare.
  const std::string& spec() const { return spec_; }
  /// The default first.
  const std::vector<Codec>& codecs() const { return codecs_; }
  /// For each of the layout's weights, an index into `codecs()`. The first exception that fits
  /// counts. Throws InvalidArgument if a name fits no tensor.
  std::vector<std::size_t> assign(const Layout& layout) const;

  /// Rounds up to this one are sent in float32.
  std::uint64_t float_steps = 0;

 private:
  struct Exception {
    enum class Kind { kName, kSmaller, kLarger, kLastLayer };
    Kind kind = Kind::kName;
    std::string pattern{};
    std::size_t size = 0;
    std::size_t codec = 0;

    bool fits(const TensorInfo& tensor, const TensorInfo& last) const;
  };

  static Exception parse_tensors(std::string_view text);

  std::string spec_;
  std::vector<Codec> codecs_;
  std::vector<Exception> exceptions_;
};

}  // namespace rumor
