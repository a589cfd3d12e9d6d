#include "algorithms/algorithm.h"
#include "algorithms/allreduce/allreduce.h"
#include "algorithms/gossip/choco.h"
#include "algorithms/gossip/dcd_psgd.h"
#include "algorithms/pairwise/pairwise.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// A deque, because peers keep references to its entries.
std::deque<Algorithm>& registry() {
  static std::deque<Algorithm> entries = {
      low_precision_algorithm(),
      choco_algorithm(),
      allreduce_algorithm(),
      pairwise_algorithm(),
  };
  return entries;
}

}  // namespace

const std::deque<Algorithm>& algorithms() { return registry(); }

const Algorithm& find_algorithm(std::string_view name) {
  std::vector<std::string_view> names;
  for (const Algorithm& entry : registry()) names.push_back(entry.name);
  return *std::ranges::find(registry(), parse_keyword("algorithm", name, names), &Algorithm::name);
}

const Algorithm& register_algorithm(const Algorithm& algorithm) {
  return registry().emplace_back(algorithm);
}

}  // namespace rumor
