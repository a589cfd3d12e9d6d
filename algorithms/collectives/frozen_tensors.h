#pragma once

#include "algorithms/collectives/tree_mean.h"

// How `average()` makes the frozen tensors equal that the program has changed, such as an EMA
// teacher's. Frozen tensors may be huge, so only their checksums go up the tree. The root then
// sends down those that some peer has changed, and that are not the same on all.
namespace rumor {

/// Merges the state of this peer's frozen tensors with the children's reports, which are the parts
/// of their payloads with that index.
Bytes report_frozen(Executor& executor, const Subtree& subtree, std::size_t part);
[[nodiscard]] bool is_valid_frozen_report(const Layout& layout, const Bytes& report);

/// Returns one part per frozen tensor. It is empty unless the report calls for this peer's values.
Payload read_frozen(Executor& executor, const Bytes& report);
[[nodiscard]] bool are_valid_frozen(const Layout& layout, Pieces parts);

}  // namespace rumor
