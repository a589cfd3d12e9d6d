#include <gmock/gmock.h>
#include <rumor/simulation.h>

#include "core/util/text.h"
#include "runtime/discovery/discovery.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"
#include "topology/generators.h"

namespace rumor::test {
namespace {

using ::testing::UnorderedElementsAre;

// Bit i of `hidden` says that peer i only dials.
Topology discover_topology(std::size_t size, unsigned hidden, Options options,
                           const std::string& more = "") {
  std::string text = more + "\npeers:\n";
  for (Rank rank = 0; rank < size; ++rank) {
    text += cat(
        "- {name: p", rank,
        (hidden >> rank) % 2 == 1 ? ", dial_only: true" : cat(", address: localhost:", rank + 1),
        "}\n");
  }
  const TempFolder folder;
  // As `rumor launch` does, this writes the topology and reads it back.
  options.topology =
      folder.write("again.yaml", to_yaml(read_topology(folder.write("t.yaml", text))));
  options.name = "p0";
  return discover(options).topology;
}

TEST(DefaultGraph, IsARingOrUnderThePresetAHypercubeUnlessOneIsGiven) {
  const auto edges = [](const Options& options, const std::string& more) {
    return discover_topology(8, 0, options, more).graph.edges();
  };
  EXPECT_EQ(edges({}, ""), ring_graph(8).edges());
  EXPECT_EQ(edges({.preset = "wan"}, ""), hypercube_graph(8).edges());
  EXPECT_EQ(edges({.preset = "wan"}, "graph: ring"), ring_graph(8).edges());
  EXPECT_EQ(edges({.graph = "ring", .preset = "wan"}, ""), ring_graph(8).edges());
}

TEST(DefaultGraph, ASimulationChoosesAsPeersDo) {
  Fleet fleet(8, 16);
  EXPECT_THAT(Simulation(fleet.views(), "", {.preset = "wan"}).neighbours(0),
              UnorderedElementsAre(1, 2, 4));
  EXPECT_THAT(Simulation(fleet.views(), "ring", {.preset = "wan"}).neighbours(0),
              UnorderedElementsAre(1, 7));
}

TEST(DefaultGraph, IsConnectedAndJoinsNoTwoHiddenPeersWhileOneHasAnAddress) {
  for (const char* preset : {"", "wan"}) {
    for (const std::size_t size : {3, 4, 7}) {
      for (unsigned hidden = 0; hidden + 1 < 1U << size; ++hidden) {
        const Topology topology = discover_topology(size, hidden, {.preset = preset});
        for (const auto& [a, b] : topology.graph.edges())
          ASSERT_FALSE(topology.is_dial_only(a) && topology.is_dial_only(b)) << hidden;
        ASSERT_GT(spectral_gap(topology.graph), 0.01) << hidden;
      }
    }
  }
}

TEST(DefaultGraph, StaysAsItIsWithARelay) {
  EXPECT_EQ(discover_topology(8, 0xfe, {.preset = "wan"}, "relay: localhost:99").graph.edges(),
            hypercube_graph(8).edges());
}

}  // namespace
}  // namespace rumor::test
