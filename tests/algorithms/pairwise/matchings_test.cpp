#include "algorithms/pairwise/matchings.h"

#include <gmock/gmock.h>

#include <set>

#include "topology/topology.h"

namespace rumor::test {
namespace {

std::vector<Matching> matchings_of(const std::string& kind, std::size_t size) {
  return split_into_matchings(make_topology(kind, size, "").graph);
}

TEST(Matchings, CoverEveryEdgeAndLeaveNoNeighboursIdle) {
  for (const char* kind :
       {"ring", "torus", "random", "exponential", "hypercube", "complete", "shift_one"}) {
    for (std::size_t size = 1; size <= 33; ++size) {
      SCOPED_TRACE(std::string(kind) + " " + std::to_string(size));
      const Graph graph = make_topology(kind, size, "").graph;
      std::set<Edge> covered;
      for (const Matching& matching : split_into_matchings(graph)) {
        for (Rank rank = 0; rank < size; ++rank) {
          ASSERT_EQ(matching[matching[rank]], rank);
          if (rank < matching[rank]) covered.emplace(rank, matching[rank]);
        }
        for (const auto& [a, b] : graph.edges()) ASSERT_TRUE(matching[a] != a || matching[b] != b);
      }
      ASSERT_THAT(covered, ::testing::ElementsAreArray(graph.edges()));
    }
  }
}

TEST(Matchings, AreAsFewAsTheGraphAllows) {
  EXPECT_EQ(matchings_of("ring", 1).size(), 1);
  EXPECT_EQ(matchings_of("ring", 8).size(), 2);
  EXPECT_EQ(matchings_of("ring", 7).size(), 3);
  EXPECT_EQ(matchings_of("torus", 24).size(), 4);
  EXPECT_EQ(matchings_of("hypercube", 16).size(), 4);
  EXPECT_EQ(matchings_of("hypercube", 22).size(), 4);
  EXPECT_EQ(matchings_of("hypercube", 11).size(), 3);
}

}  // namespace
}  // namespace rumor::test
