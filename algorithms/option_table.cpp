#include "algorithms/option_table.h"

#include <vector>

#include "core/util/overloaded.h"
#include "core/util/text.h"
#include "topology/graph.h"

namespace rumor {

std::span<const OptionInfo> option_table() {
  using enum OptionInfo::Flags;
  constexpr double kDay = 86'400;
  constexpr unsigned kDecidesResult = kShared | kJobKey | kFingerprint;
  static const std::vector<OptionInfo> table = {
      {"algorithm", &Options::algorithm, kDecidesResult},
      {"codec", &Options::codec, kDecidesResult},
      {"gamma", &Options::gamma, kDecidesResult | kPerAlgorithm, 0, 1},
      {"float_steps", &Options::float_steps, kDecidesResult, 0, 1e9},
      {"interval", &Options::interval, kDecidesResult | kPerAlgorithm},
      {"skew_correction", &Options::skew_correction, kShared | kJobKey | kPerAlgorithm},
      {"outer_lr", &Options::outer_lr, kDecidesResult | kPerAlgorithm, 0.01, 2},
      {"outer_momentum", &Options::outer_momentum, kDecidesResult | kPerAlgorithm, 0, 0.99},
      {"pace", &Options::pace, kShared | kJobKey | kPerAlgorithm},
      {"average_codec", &Options::average_codec, kShared | kJobKey | kPerAlgorithm},
      {"remainder", &Options::remainder, kShared | kJobKey | kPerAlgorithm},
      {"buffers", &Options::buffers, kShared | kJobKey},
      {"overlap", &Options::overlap, kDecidesResult},
      {"staleness", &Options::staleness, kDecidesResult | kPerAlgorithm, 0, 1000},
      {"init", &Options::init, kDecidesResult},
      {"failure_timeout", &Options::failure_timeout, kShared | kJobKey, 0.1, kDay},
      {"check_jumps", &Options::check_jumps, kShared | kJobKey},
      {"step_timeout", &Options::step_timeout, kJobKey, 0, 7 * kDay},
      {"graph", &Options::graph, kJobKey},
      {"start_timeout", &Options::start_timeout, kJobKey, 0.1, 7 * kDay},
      {"threads", &Options::threads, kJobKey, 0, 1024},
      {"min_peers", &Options::min_peers, kJobKey, 1, kMaxPeers},
      {"start_peers", &Options::start_peers, kJobKey, 0, kMaxPeers},
      {"preset", &Options::preset, kJobKey},
      {"state_memory", &Options::state_memory, kJobKey},
      {"metrics", &Options::metrics, kJobKey},
      {"seed", &Options::seed},
      {"topology", &Options::topology},
      {"name", &Options::name},
      {"token", &Options::token},
      {"join", &Options::join},
      {"address", &Options::address},
      {"listen", &Options::listen},
      {"tls", &Options::tls},
      {"log_dir", &Options::log_dir},
  };
  return table;
}

std::string OptionInfo::text(const Options& options) const {
  const Overloaded format = {[](const Interval& value) { return value.text(); },
                             [](bool value) -> std::string { return value ? "true" : "false"; },
                             [](double value) { return shortest(value); },
                             [](const std::optional<double>& value) {
                               return value ? shortest(*value + 0.0) : "the default";
                             },
                             [](const auto& value) { return cat(value); }};
  return std::visit([&](auto member) { return format(options.*member); }, field);
}

}  // namespace rumor
