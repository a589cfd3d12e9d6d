#include <gmock/gmock.h>

#include "core/util/text.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"
#include "topology/yaml.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

constexpr const char* kPeers = R"(peers:
  - {name: a, address: "node1:7400"}
  - {name: b, address: "[::1]:7400"}
  - {name: c, address: 10.0.0.3:7400}
)";

class TopologyFile : public ::testing::Test {
 protected:
  Topology read(const std::string& text) const {
    return read_topology(folder.write("t.yaml", text));
  }
  std::string refusal(const std::string& text) const {
    return message_of([&] { read(text); });
  }
  TempFolder folder;
};

TEST_F(TopologyFile, ReadsPeersAndEdgesAndWritesThemBack) {
  const Topology first = read(cat(kPeers, "graph: {edges: [[a, b], [c, b], [b, a]]}\nrun: r1\n"));
  for (const Topology& topology : {first, read(to_yaml(first))}) {
    EXPECT_THAT(topology.names, ElementsAre("a", "b", "c"));
    EXPECT_EQ(topology.addresses[1], (Address{"::1", 7400}));
    EXPECT_THAT(topology.graph.edges(), ElementsAre(Edge(0, 1), Edge(1, 2)));
    EXPECT_EQ(topology.run, "r1");
  }
}

TEST_F(TopologyFile, PeersThatAllOnlyDialNeedARelay) {
  const std::string peers = "peers: [{name: a, dial_only: true}, {name: b, dial_only: true}]\n";
  EXPECT_THAT(refusal(peers), HasSubstr("run `rumor relay`"));
  const Topology topology = read(to_yaml(read(peers + "relay: hub:7400")));
  EXPECT_EQ(topology.relay, (Address{"hub", 7400}));
  EXPECT_THAT(topology.graph.edges(), ElementsAre(Edge(0, 1)));
}

TEST_F(TopologyFile, ReadsWhatWindowsEditorsSave) {
  const Topology topology =
      read("\xEF\xBB\xBFGraph: Ring  \r\n\r\n# note\rPeers:\r\n- Name: A\r\n  Address: N1:1\r\n");
  EXPECT_THAT(topology.names, ElementsAre("A"));
  EXPECT_EQ(topology.addresses[0].text(), "n1:1");
}

TEST_F(TopologyFile, EachMistakeHasItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"grpah: ring", R"(t.yaml:5: unknown key "grpah". Did you mean "graph"?)"},
      {"graph: rnig", R"(t.yaml:5: unknown kind "rnig". Did you mean "ring"?)"},
      {"graph: ring\ngraph: torus", R"(t.yaml:6: the key "graph" is given twice)"},
      {"graph: {kind: ring, degree: 3}", R"(t.yaml:5: unknown key "degree")"},
      {"graph: {kind: torus, rows: 2, cols: 2}", "t.yaml:5: a torus of 2 rows and 2 cols has 4"},
      {"graph: {kind: random, degree: 1}", "t.yaml:5: degree 1 cannot connect 3 peers"},
      {"graph: {kind: random, seed: x}", R"(t.yaml:5: seed is "x", but must be a whole number)"},
      {"graph: {edges: [[a, b]]}",
       R"(t.yaml:5: the graph is disconnected: no path leads from "a" to "c")"},
      {"graph:\n  edges:\n  - [a, b]\n  - [b, d]", R"(t.yaml:8: an edge names "d")"},
      {"graph: {edges: [[a, a]]}", R"(t.yaml:5: an edge joins "a" to itself)"},
      {"graph: {edges: [a, b]}", "t.yaml:5: an edge must be a pair"},
      {"  - {name: a, address: n:1}", R"(t.yaml:5: duplicate name "a", first used at )"},
      {"  - {name: d, address: node1:7400}", R"(t.yaml:5: peers "a" and "d" both have address)"},
      {"  - {name: d, address: node3}",
       R"(t.yaml:5: peer "d" has address "node3", with no port. Write "node3:7400".)"},
      {"  - {name: d, address: n:70000}", "whose port is not a number from 1 to 65535"},
      {"  - {name: d, address: 'http://n:1'}", "which is not HOST:PORT"},
      {"  - {name: d}", R"(t.yaml:5: the key "address" is missing)"},
      {"  - {name: d, address: n:1, listen: 7400}", R"(t.yaml:5: peer "d" has listen "7400")"},
      {"  - {name: d, address: n:1, dial_only: true}", R"(t.yaml:5: peer "d" is dial_only, so)"},
      {"  - {name: d, dial_only: true}\n  - {name: e, dial_only: yes}\ngraph: ring",
       R"(an edge joins "d" and "e", which are both dial_only)"},
      {"relay: hub", R"(t.yaml:5: relay is "hub", with no port)"},
      {"relay: node1:7400", R"(t.yaml:5: the relay and peer "a" both have address node1:7400)"},
      {"  - {name: ../d, address: n:1}", R"(t.yaml:5: name "../d" must be)"},
      {"  - {name: \"\\e[2J\", address: n:1}", R"(name "\x1b[2J")"},
      {"graph: [ring", "not valid YAML"},
      {"graph:\n\tkind: ring", "Line 6 is indented with a tab"},
      {"graph:\u00a0ring\nrun: a", "Line 5 has a no-break space"},
      {"```", "Line 5 is a Markdown fence"},
      {"---\ngraph: ring", "t.yaml:6: a second document"},
  };
  for (const auto& [tail, expected] : cases)
    EXPECT_THAT(refusal(kPeers + tail), HasSubstr(expected));
  EXPECT_THAT(refusal(""), HasSubstr("t.yaml: the content is empty"));
  EXPECT_THAT(message_of([&] { read_topology(folder.path()); }), HasSubstr("Is a directory"));
}

TEST_F(TopologyFile, RefusesWhatIsPastTheLimits) {
  EXPECT_THAT(refusal(std::string(kMaxYamlBytes + 1, '#')), HasSubstr("larger than the limit"));
  EXPECT_THAT(refusal(std::string(5000, '[')), HasSubstr("nested more than 16 levels"));
  EXPECT_THAT(refusal("a: &a [*a]"), HasSubstr("a value that contains it"));
  std::string bomb = "k0: &k0 [x, x, x, x, x, x, x, x, x]\n";
  for (int level = 1; level < 12; ++level) {
    bomb += cat("k", level, ": &k", level, " [", join(std::vector(9, cat("*k", level - 1))), "]\n");
  }
  EXPECT_THAT(refusal(bomb), HasSubstr("more than 200000 values"));
}

}  // namespace
}  // namespace rumor::test
