#include "core/codec/codec_spec.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor {

CodecSpec::CodecSpec(std::string_view text, CodecUse use) : text_(trim(text)), use_(use) {
  const std::size_t colon = text.find(':');
  name_ = lowercase(trim(text.substr(0, colon)));
  if (colon == std::string_view::npos) return;
  for (const std::string_view option : split(text.substr(colon + 1), ',')) {
    const auto sides = split(option, '=');
    if (sides.size() != 2) {
      refuse(cat("the option ", quote(option), " is not KEY=VALUE, as in \"minmax8:block=0\"."));
    }
    if (!untaken_.emplace(lowercase(trim(sides[0])), trim(sides[1])).second) {
      refuse(cat("the option ", quote(sides[0]), " is given twice."));
    }
  }
}

std::int64_t CodecSpec::take_integer(std::string_view key, std::int64_t fallback,
                                     std::int64_t least, std::int64_t most) {
  const auto value = parse_integer(take(key, cat(fallback)));
  if (!value || *value < least || *value > most) {
    refuse(cat(key, " must be a whole number from ", least, " to ", most, "."));
  }
  note(cat(*value));
  return *value;
}

double CodecSpec::take_number(std::string_view key, double fallback, double least, double most) {
  const auto value = parse_number(take(key, shortest(fallback)));
  if (!value || *value < least || *value > most) {
    refuse(cat(key, " must be a number from ", least, " to ", most, "."));
  }
  note(shortest(*value + 0.0));
  return *value;
}

std::string CodecSpec::take_choice(std::string_view key,
                                   const std::vector<std::string_view>& choices) {
  std::string word = lowercase(take(key, std::string(choices[0])));
  if (std::ranges::find(choices, word) == choices.end()) {
    refuse(cat(key, " must be ", join(choices, " or "), "."));
  }
  note(word);
  return word;
}

CodecSpec::Settings CodecSpec::take_rest() {
  Settings rest(untaken_.begin(), untaken_.end());
  for (const auto& [key, value] : std::exchange(untaken_, {})) {
    changed_.push_back(cat(key, "=", value));
  }
  return rest;
}

std::string CodecSpec::finish() const {
  if (!untaken_.empty()) {
    const std::string& key = untaken_.begin()->first;
    std::vector<std::string_view> known;
    known.reserve(defaults_.size());
    for (const auto& option : defaults_) known.emplace_back(option.first);
    refuse(cat("there is no option ", quote(key), ". ", suggest(key, known)));
  }
  return changed_.empty() ? name_ : cat(name_, ":", join(changed_, ","));
}

void CodecSpec::refuse(const std::string& problem) const {
  throw InvalidArgument(cat("codec ", quote(text_), ": ", problem));
}

std::string CodecSpec::take(std::string_view key, const std::string& fallback) {
  defaults_.emplace_back(key, fallback);
  const auto option = untaken_.extract(std::string(key));
  return option ? option.mapped() : fallback;
}

// Records `value` for the option that was taken last, unless it is the default.
void CodecSpec::note(const std::string& value) {
  const auto& [key, fallback] = defaults_.back();
  if (value != fallback) changed_.push_back(cat(key, "=", value));
}

}  // namespace rumor
