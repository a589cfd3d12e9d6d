#include "algorithms/collectives/buffer_rules.h"

#include <fnmatch.h>
#include <rumor/error.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "core/util/text.h"

namespace rumor {
namespace {

// `u` and `v` are the singular vectors of spectral normalization.
constexpr std::array<std::string_view, 16> kWordsWithoutMean = {
    "mask", "masks", "u",   "v",     "count", "counter",   "step",    "steps",
    "num",  "ptr",   "idx", "index", "iter",  "iteration", "updates", "seen"};

bool has_word_without_mean(std::string_view name) {
  const std::string last = lowercase(name.substr(name.rfind('.') + 1));
  return std::ranges::any_of(split(last, '_'), [](std::string_view word) {
    return std::ranges::count(kWordsWithoutMean, word) > 0;
  });
}

bool has_unit_rows(std::span<const double> values, std::size_t length, double tolerance) {
  if (length < 2) return false;
  for (auto rest = values; !rest.empty(); rest = rest.subspan(length)) {
    const auto row = rest.first(length);
    const double squares = std::inner_product(row.begin(), row.end(), row.begin(), 0.0);
    if (!(std::abs(squares - 1) <= tolerance)) return false;
  }
  return true;
}

}  // namespace

BufferRules::BufferRules(std::string_view text) {
  constexpr std::string_view kFor = " for ";
  if (text.size() > kMaxBytes) {
    throw InvalidArgument(
        cat("buffers has ", text.size(), " bytes; the limit is ", kMaxBytes, "."));
  }
  for (const std::string_view part : split(text, ';')) {
    const std::string_view clause = trim(part);
    if (clause.empty()) continue;
    const std::size_t cut = lowercase(clause).find(kFor);
    const std::string word = lowercase(trim(clause.substr(0, cut)));
    if (cut == std::string::npos || (word != "first" && word != "mean")) {
      throw InvalidArgument(cat("buffers: ", quote(clause), " is not a rule. Write them as in ",
                                "\"first for *.queue; mean for *.count\"."));
    }
    exceptions_.push_back({word == "first" ? Rule::kFirst : Rule::kMean,
                           std::string(trim(clause.substr(cut + kFor.size())))});
    spec_ += cat(spec_.empty() ? "" : "; ", word, kFor, exceptions_.back().pattern);
  }
}

bool BufferRules::Exception::matches(const TensorInfo& tensor) const {
  return tensor.role == Role::kBuffer && (rule == Rule::kFirst || is_float(tensor.dtype)) &&
         fnmatch(pattern.c_str(), tensor.name.c_str(), 0) == 0;
}

void BufferRules::check(const Layout& layout) const {
  for (const Exception& it : exceptions_) {
    if (std::ranges::any_of(layout.tensors(), [&](const auto& one) { return it.matches(one); }))
      continue;
    throw InvalidArgument(cat("buffers: no ", it.rule == Rule::kMean ? "float " : "",
                              "buffer is named ", quote(it.pattern),
                              ". Give the name that it has in the state dict, where * stands for "
                              "any text."));
  }
}

BufferRules::Rule BufferRules::rule_for(const TensorInfo& tensor) const {
  if (tensor.role == Role::kWeight) return Rule::kMean;
  for (const Exception& it : exceptions_) {
    if (it.matches(tensor)) return it.rule;
  }
  return has_word_without_mean(tensor.name) ? Rule::kFirst : Rule::kByValues;
}

bool is_mask_or_direction(const TensorInfo& buffer, std::span<const double> values) {
  if (values.size() < 2) return false;
  const auto zeros = std::ranges::count(values, 0.0);
  const auto ones = std::ranges::count(values, 1.0);
  if (zeros > 0 && ones > 0 && zeros + ones == std::ssize(values)) return true;
  const double tolerance = is_half(buffer.dtype) ? 1e-2 : 1e-4;
  return has_unit_rows(values, values.size(), tolerance) ||
         has_unit_rows(values, static_cast<std::size_t>(buffer.shape.back()), tolerance);
}

}  // namespace rumor
