#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace rumor {

/// A value that a user wrote, with its place in the file. Each method that reads it throws
/// InvalidArgument with that place. Keys and keywords match in any letter case.
struct Setting {
  enum class Kind { kNothing, kText, kList, kMap };
  using Words = std::vector<std::string_view>;

  Kind kind = Kind::kNothing;
  std::string place;  ///< Such as "job.yaml:7".
  std::string key;    ///< Its key in a map. An item of a list has the list's key.
  std::string scalar;
  std::vector<Setting> children;

  [[noreturn]] void refuse(const std::string& problem) const;

  const std::string& text() const;
  std::int64_t integer(std::int64_t least, std::int64_t most) const;
  double number(double least, double most) const;
  bool boolean() const;
  /// Returns the keyword in lower case.
  std::string keyword(const Words& choices) const;
  const std::vector<Setting>& list() const;

  /// Requires a map that has no keys but these.
  void allow_keys(const Words& keys) const;
  const Setting* find(std::string_view name) const;
  const Setting& require(std::string_view name) const;

  /// `lenet` is short for `{kind: lenet}`. Returns the long form.
  Setting with_kind() const;

 private:
  [[noreturn]] void expected(const std::string& what) const;
};

}  // namespace rumor
