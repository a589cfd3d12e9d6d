#pragma once

#include <filesystem>

#include "topology/graph_draft.h"
#include "topology/setting.h"

// The graph formats of other tools. Everything here throws InvalidArgument with the place.
namespace rumor {

inline constexpr std::size_t kMaxGraphFileBytes = std::size_t{4} << 20;

/// Reads an edge list, a table with a header, decentralizepy's .edges, a weight matrix or node-link
/// JSON, by its content. `peers` may be 0 if it is not known.
GraphDraft read_graph_file(const std::filesystem::path& file, std::size_t peers);

/// Reads the JSON that networkx's `node_link_data` writes.
GraphDraft read_node_link(const Setting& root);

}  // namespace rumor
