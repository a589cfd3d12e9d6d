#include "algorithms/collectives/frozen_tensors.h"

#include <algorithm>

namespace rumor {
namespace {

// One tensor's entry in a report.
struct FrozenState {
  std::uint64_t checksum;    // 0 if the peers of the subtree differ.
  std::uint64_t is_changed;  // On any of them, since its start.
};

}  // namespace

// Peers that are left out of the mean send no report, so they may differ in any changed tensor.
Bytes report_frozen(Executor& executor, const Subtree& subtree, std::size_t part) {
  const std::vector<std::size_t>& frozen = executor.layout().frozen();
  const Bytes report(frozen.size() * sizeof(FrozenState));
  for (std::size_t i = 0; i < frozen.size(); ++i) {
    const std::uint64_t own = executor.checksum_of(frozen[i]);
    FrozenState state = {subtree.has_silent_child ? 0 : own,
                         own != executor.frozen_at_start()[i] ? 1U : 0U};
    for (const PartialMean& child : subtree.children) {
      if (child.payload.size() <= part) continue;
      const FrozenState& theirs = child.payload[part].as<FrozenState>()[i];
      if (theirs.checksum != state.checksum) state.checksum = 0;
      state.is_changed |= theirs.is_changed;
    }
    report.as<FrozenState>()[i] = state;
  }
  return report;
}

bool is_valid_frozen_report(const Layout& layout, const Bytes& report) {
  return report.size() == layout.frozen().size() * sizeof(FrozenState);
}

Payload read_frozen(Executor& executor, const Bytes& report) {
  Payload parts;
  for (const std::size_t tensor : executor.layout().frozen()) {
    const FrozenState& state = report.as<FrozenState>()[parts.size()];
    const bool is_needed = state.checksum == 0 && state.is_changed != 0;
    parts.push_back(is_needed ? executor.read_tensor(tensor) : Bytes());
  }
  return parts;
}

bool are_valid_frozen(const Layout& layout, Pieces parts) {
  return std::ranges::equal(parts, layout.frozen(), [&](const Bytes& part, std::size_t tensor) {
    return part.empty() || part.size() == layout[tensor].bytes();
  });
}

}  // namespace rumor
