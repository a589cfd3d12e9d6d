#pragma once

#include <cstdint>
#include <map>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace rumor {

/// What a codec is used for. Some codecs suit only some uses, or take another form in them.
enum class CodecUse {
  kStandalone,  ///< Outside a run.
  kDropError,   ///< For gossip that may drop what the codec loses, so that must be very little.
  kKeepError,   ///< For gossip that sends the loss later. The error must be less than the input.
  kGradients,   ///< For a mean of gradients.
  kPairs,       ///< For pairwise gossip, which applies whole pulls. The error must be small.
};

/// A parsed codec string, such as `minmax8:block=0`. A codec takes the options that it knows. Each
/// `take` method throws InvalidArgument for a value that is out of range.
class CodecSpec {
 public:
  using Settings = std::vector<std::pair<std::string, std::string>>;

  CodecSpec(std::string_view text, CodecUse use);

  const std::string& name() const { return name_; }
  CodecUse use() const { return use_; }

  std::int64_t take_integer(std::string_view key, std::int64_t fallback, std::int64_t least,
                            std::int64_t most);
  double take_number(std::string_view key, double fallback, double least, double most);
  /// The first choice is the default.
  std::string take_choice(std::string_view key, const std::vector<std::string_view>& choices);
  bool take_flag(std::string_view key) { return take_choice(key, {"false", "true"}) == "true"; }
  /// Takes all remaining options, without checking them.
  Settings take_rest();

  /// The options that were asked for, with their defaults.
  const Settings& defaults() const { return defaults_; }
  /// Throws InvalidArgument if an option was not taken. Returns the canonical spelling of this
  /// codec, which peers compare: lower case, with defaults left out.
  std::string finish() const;
  [[noreturn]] void refuse(const std::string& problem) const;

 private:
  std::string take(std::string_view key, const std::string& fallback);
  void note(const std::string& value);

  std::string text_;
  CodecUse use_;
  std::string name_;
  std::map<std::string, std::string> untaken_;
  Settings defaults_;
  std::vector<std::string> changed_;
};

}  // namespace rumor
