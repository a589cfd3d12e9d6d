#pragma once

#include <set>
#include <string>
#include <vector>

#include "topology/graph.h"

namespace rumor::cli {

/// An SVG element. The `lost` peers are drawn hollow.
std::string draw_graph(const Graph& graph, const std::vector<std::string>& names,
                       const std::string& colour, const std::set<std::string>& lost = {});

}  // namespace rumor::cli
