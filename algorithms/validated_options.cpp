#include "algorithms/validated_options.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/option_table.h"
#include "algorithms/preset.h"
#include "core/util/text.h"

namespace rumor {
namespace {

constexpr std::int64_t kMaxInterval = 100'000;
constexpr std::size_t kMaxTermsBytes = 10'000;

template <typename Number>
Number within(std::string_view option, Number value, Number least, Number most) {
  if (value >= least && value <= most) return value;
  throw InvalidArgument(
      cat(option, " is ", value, ", but must be from ", least, " to ", most, "."));
}

std::size_t parse_interval(const std::string& text) {
  if (lowercase(trim(text)) == "auto") return 0;
  const auto rounds = parse_integer(trim(text));
  if (rounds) return within<std::int64_t>("interval", *rounds, 1, kMaxInterval);
  throw InvalidArgument(cat("interval is ", quote(text), ", but must be a whole number or auto."));
}

void check_range(const OptionInfo& option, const Options& options) {
  if (const auto* field = std::get_if<int Options::*>(&option.field)) {
    within(option.name, options.**field, static_cast<int>(option.least),
           static_cast<int>(option.most));
  }
  if (const auto* field = std::get_if<double Options::*>(&option.field)) {
    within(option.name, options.**field, option.least, option.most);
  }
  if (const auto* field = std::get_if<std::optional<double> Options::*>(&option.field)) {
    within(option.name, (options.**field).value_or(option.least), option.least, option.most);
  }
}

bool lists(const std::vector<std::string_view>& names, std::string_view name) {
  return std::ranges::count(names, name) > 0;
}

void check_algorithm_takes(const OptionInfo& option, const ValidatedOptions& options) {
  const std::string value = option.text(options);
  const std::vector<std::string_view>& taken = options.registry_entry.options;
  if (value == option.text({}) || lists(taken, option.name) ||
      lists(taken, cat(option.name, "=", value)))
    return;
  std::vector<std::string_view> takers;
  for (const Algorithm& other : algorithms()) {
    if (lists(other.options, option.name)) takers.push_back(other.name);
  }
  throw InvalidArgument(
      cat(option.name, " is set, but only the algorithm ", join(takers, " or "), " takes it."));
}

}  // namespace

ValidatedOptions::ValidatedOptions(const Options& options)
    : Options(with_preset(options)),
      registry_entry(find_algorithm(algorithm)),
      compression(codec, registry_entry.codec_use, extra_codecs.get()),
      buffer_rules(buffers),
      fixed_interval(parse_interval(interval.text())) {
  algorithm = registry_entry.name;
  codec = compression.spec();
  interval = fixed_interval == 0 ? "auto" : cat(fixed_interval);
  init = parse_keyword("init", init, {"broadcast", "keep"});
  pace = parse_keyword("pace", pace, {"lockstep", "own"});
  average_codec = parse_keyword("average_codec", average_codec, {"fp32", "bf16", "minmax8"});
  remainder = parse_keyword("remainder", remainder, {"keep", "drop"});
  state_memory = parse_keyword("state_memory", state_memory, {"auto", "device", "host"});
  buffers = buffer_rules.spec();
  gamma += 0.0;  // Turns -0 into 0.
  for (const OptionInfo& option : option_table()) {
    check_range(option, *this);
    if (option.has(OptionInfo::kPerAlgorithm)) check_algorithm_takes(option, *this);
  }
  if (start_peers > 0 && start_peers < min_peers) {
    throw InvalidArgument(cat("start_peers is ", start_peers, ", but must be at least min_peers (",
                              min_peers, "), or the run would stop as soon as it starts."));
  }
  std::size_t bytes = 0;
  for (const auto* all : {&terms, &soft_terms}) {
    for (const auto& [key, value] : *all) bytes += 1 + key.size() + value.size();
  }
  within<std::size_t>("the size of terms", bytes, 0, kMaxTermsBytes);
  if (registry_entry.resolve_options != nullptr) registry_entry.resolve_options(*this);
  compression.float_steps = float_steps;
}

std::vector<std::pair<std::string, std::string>> ValidatedOptions::shared() const {
  std::vector<std::pair<std::string, std::string>> all;
  for (const OptionInfo& option : option_table()) {
    if (option.has(OptionInfo::kShared) || lists(registry_entry.shared_options, option.name)) {
      all.emplace_back(option.name, option.text(*this));
    }
  }
  for (const auto& [key, value] : terms) all.emplace_back(cat("term ", quote(key)), value);
  return all;
}

}  // namespace rumor
