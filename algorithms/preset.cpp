#include "algorithms/preset.h"

#include <algorithm>

#include "algorithms/algorithm.h"
#include "algorithms/option_table.h"
#include "core/util/text.h"

namespace rumor {

Options with_preset(Options options) {
  if (options.preset.empty()) return options;
  options.preset = parse_keyword("preset", options.preset, {"wan"});
  const Options wan = {.algorithm = "pairwise",
                       .codec = "minmax4",
                       .interval = "auto",
                       .failure_timeout = 30,
                       .pace = "own"};
  // The table lists the algorithm first, so each later option meets the final algorithm.
  for (const OptionInfo& option : option_table()) {
    const bool is_set =
        option.text(options) != option.text({}) || options.keep_defaults.contains(option.name);
    const bool is_taken = !option.has(OptionInfo::kPerAlgorithm) ||
                          std::ranges::count(find_algorithm(options.algorithm).options,
                                             std::string_view(option.name)) > 0;
    if (!is_set && is_taken)
      std::visit([&](auto field) { options.*field = wan.*field; }, option.field);
  }
  return options;
}

}  // namespace rumor
