#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "core/codec/codec.h"
#include "core/tensor/layout.h"

namespace rumor {

/// The parsed option `codec`, which gives each tensor its codec. The option has a default codec and
/// then any exceptions, as in `sign; fp32 for size<4096; minmax8 for *.bias`.
class Compression {
 public:
  static constexpr std::size_t kMaxBytes = 10'000;

  /// Throws InvalidArgument.
  Compression(std::string_view text, CodecUse use, const ExtraCodecs* extra = nullptr);

  /// The canonical spelling, which peers compare.
  const std::string& spec() const { return spec_; }
  /// The distinct codecs, with the default first.
  const std::vector<Codec>& codecs() const { return codecs_; }
  /// Returns an index into `codecs()` for each of the layout's weights. The first exception that
  /// matches a tensor applies. Throws InvalidArgument if a name matches no tensor.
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
