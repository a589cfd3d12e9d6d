#include "topology/setting.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor {

void Setting::refuse(const std::string& problem) const {
  throw InvalidArgument(cat(place, ": ", problem));
}

void Setting::expected(const std::string& what) const {
  std::string found = kind == Kind::kText ? quote(scalar) : "empty";
  if (kind == Kind::kList) found = "a list";
  if (kind == Kind::kMap) found = "a map";
  refuse(cat(key.empty() ? "the content" : key, " is ", found, ", but must be ", what, "."));
}

const std::string& Setting::text() const {
  if (kind != Kind::kText) expected("a single value");
  return scalar;
}

std::int64_t Setting::integer(std::int64_t least, std::int64_t most) const {
  const auto value = parse_integer(trim(scalar));
  if (!value || *value < least || *value > most) {
    expected(cat("a whole number from ", least, " to ", most));
  }
  return *value;
}

double Setting::number(double least, double most) const {
  const auto value = parse_number(trim(scalar));
  if (!value || *value < least || *value > most) {
    expected(cat("a number from ", least, " to ", most));
  }
  return *value;
}

bool Setting::boolean() const {
  const std::string word = lowercase(trim(scalar));
  if (word == "true" || word == "yes" || word == "on") return true;
  if (word != "false" && word != "no" && word != "off") expected("true or false");
  return false;
}

std::string Setting::keyword(const Words& choices) const {
  if (kind != Kind::kText) expected(cat("one of: ", join(choices)));
  std::string word = lowercase(trim(scalar));
  if (std::ranges::count(choices, word) > 0) return word;
  refuse(cat("unknown ", key, " ", quote(scalar), ". ", suggest(word, choices)));
}

const std::vector<Setting>& Setting::list() const {
  if (kind != Kind::kList) expected("a list");
  return children;
}

void Setting::allow_keys(const Words& keys) const {
  if (kind != Kind::kMap) expected(cat("a map with keys from: ", join(keys)));
  for (const Setting& child : children) {
    if (std::ranges::find(keys, child.key) != keys.end()) continue;
    const bool cramped = child.key.find(':') != std::string::npos;
    child.refuse(cat("unknown key ", quote(child.key), key.empty() ? "" : " in ", key, ". ",
                     cramped ? "Put a space after the colon." : suggest(child.key, keys)));
  }
}

const Setting* Setting::find(std::string_view name) const {
  if (kind != Kind::kMap) expected("a map");
  const auto found = std::ranges::find(children, name, &Setting::key);
  return found == children.end() ? nullptr : &*found;
}

const Setting& Setting::require(std::string_view name) const {
  const Setting* found = find(name);
  if (found == nullptr) {
    refuse(cat("the key ", quote(name), " is missing", key.empty() ? "" : " from ", key, "."));
  }
  return *found;
}

Setting Setting::with_kind() const {
  if (kind != Kind::kText) return *this;
  return {Kind::kMap, place, key, "", {{Kind::kText, place, "kind", scalar, {}}}};
}

}  // namespace rumor
