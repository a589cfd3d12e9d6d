#include "core/util/text.h"
#include "topology/files/graph_file.h"

namespace rumor {
namespace {

// JSON writes a tuple as a list.
std::string label_of(const Setting& id) {
  if (id.kind != Setting::Kind::kList) return id.text();
  std::vector<std::string> items;
  items.reserve(id.children.size());
  for (const Setting& item : id.children) items.push_back(label_of(item));
  return cat("(", join(items, ","), ")");
}

}  // namespace

GraphDraft read_node_link(const Setting& root) {
  GraphDraft draft(root.place);
  for (const Setting& node : root.require("nodes").list()) {
    const std::size_t known = draft.size();
    if (draft.node(label_of(node.require("id")), node.place) < known) {
      node.refuse(cat("node ", quote(label_of(node.require("id"))), " is given twice."));
    }
  }
  if (const Setting* directed = root.find("directed"); directed != nullptr && directed->boolean()) {
    draft.set_directed();
  }
  // networkx calls the list "links" or "edges", depending on its version.
  const Setting* links = root.find("links");
  if (links != nullptr && root.find("edges") != nullptr) {
    links->refuse("both links and edges are given. Keep one.");
  }
  for (const Setting& edge : (links != nullptr ? *links : root.require("edges")).list()) {
    const auto read_end = [&, known = draft.size()](const char* key) {
      const std::string label = label_of(edge.require(key));
      const std::size_t node = draft.node(label, edge.place);
      if (node >= known) edge.refuse(cat(key, " is ", quote(label), ", which is not in nodes."));
      return node;
    };
    const std::size_t source = read_end("source");
    const Setting* weight = edge.find("weight");
    if (weight != nullptr && weight->kind == Setting::Kind::kNothing) weight = nullptr;
    draft.add_edge(source, read_end("target"),
                   weight != nullptr ? std::optional(weight->number(-1e300, 1e300)) : std::nullopt,
                   edge.place);
  }
  return draft;
}

}  // namespace rumor
