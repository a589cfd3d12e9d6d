#pragma once

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "core/tensor/layout.h"

namespace rumor {

/// Says which float buffers have a mean. The mean of two unit vectors is no unit vector, and that
/// of two masks is no mask. So `average()` gives all peers the first peer's values of such a
/// buffer.
class BufferRules {
 public:
  static constexpr std::size_t kMaxBytes = 10'000;

  enum class Rule {
    kMean,
    kFirst,
    kByValues,  ///< Like kFirst if every peer's values pass `is_mask_or_direction`, or else kMean.
  };

  /// Parses the option `buffers`. Throws InvalidArgument.
  explicit BufferRules(std::string_view text);

  /// The canonical spelling, which peers compare.
  const std::string& spec() const { return spec_; }
  /// Throws InvalidArgument if an exception matches no float buffer.
  void check(const Layout& layout) const;
  /// The first exception that matches applies. Without one, the words of the name decide.
  Rule rule_for(const TensorInfo& tensor) const;

 private:
  struct Exception {
    Rule rule;
    std::string pattern;

    bool matches(const TensorInfo& tensor) const;
  };

  std::string spec_;
  std::vector<Exception> exceptions_;
};

/// Whether the values are zeros and ones, with some of each, or have length 1, as a whole or in
/// each row.
bool is_mask_or_direction(const TensorInfo& buffer, std::span<const double> values);

}  // namespace rumor
