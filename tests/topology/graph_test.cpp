#include <gmock/gmock.h>

#include <cmath>
#include <numbers>

#include "core/util/text.h"
#include "topology/generators.h"
#include "topology/topology.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::UnorderedElementsAre;

TEST(Graph, EveryKindIsConnectedAtEverySize) {
  for (const char* kind : {"ring", "torus", "random", "exponential", "hypercube", "complete"}) {
    for (std::size_t size = 1; size <= 40; ++size) {
      const Graph graph = make_topology(kind, size, "").graph;
      ASSERT_EQ(graph.size(), size);
      ASSERT_TRUE(graph.unreachable().empty()) << kind << " " << size;
      ASSERT_GT(spectral_gap(graph), 1e-3) << kind << " " << size;
    }
  }
}

TEST(Graph, HypercubeLinksRanksThatDifferInOneBit) {
  EXPECT_THAT(hypercube_graph(16).neighbours(5), UnorderedElementsAre(4, 7, 1, 13));
}

TEST(Graph, HypercubeOfAnySizeKeepsItsDegreeAndMixesWell) {
  for (std::size_t size = 3; size <= 130; ++size) {
    const Graph graph = hypercube_graph(size);
    const double bits = std::log2(size);
    for (Rank rank = 0; rank < size; ++rank) {
      ASSERT_LE(graph.degree(rank), std::ceil(bits)) << size;
      ASSERT_GE(graph.degree(rank), std::floor(bits) - 1) << size;
    }
    // A true hypercube has a gap of 2 / (bits + 1).
    ASSERT_GT(spectral_gap(graph), 0.9 / (bits + 1)) << size;
  }
}

TEST(Graph, RingListsLeftThenRight) {
  EXPECT_THAT(ring_graph(5).neighbours(0), ElementsAre(4, 1));
  EXPECT_THAT(ring_graph(5).neighbours(4), ElementsAre(3, 0));
  EXPECT_THAT(ring_graph(2).neighbours(0), ElementsAre(1));
  EXPECT_TRUE(ring_graph(1).neighbours(0).empty());
}

TEST(Graph, TorusTakesTheSquarestFactors) {
  EXPECT_THAT(make_topology("torus", 12, "").graph.neighbours(0), UnorderedElementsAre(1, 3, 4, 8));
  EXPECT_THAT(make_topology("{kind: torus, cols: 6}", 12, "").graph.neighbours(0),
              UnorderedElementsAre(1, 5, 6));
  const Topology prime = make_topology("torus", 7, "");
  EXPECT_EQ(prime.graph.edges(), ring_graph(7).edges());
  EXPECT_THAT(prime.notices, ElementsAre(HasSubstr("7 is prime")));
}

TEST(Graph, ExponentialLinksPowersOfTwoBothWays) {
  EXPECT_THAT(exponential_graph(16).neighbours(0), UnorderedElementsAre(1, 2, 4, 8, 12, 14, 15));
}

TEST(Graph, RandomIsRegularAndConnectedForEverySeed) {
  for (std::size_t size = 3; size <= 17; ++size) {
    for (std::size_t degree = 2; degree < size; ++degree) {
      for (std::uint64_t seed = 0; seed < 5; ++seed) {
        const Graph graph = random_graph(size, degree, seed);
        ASSERT_TRUE(graph.unreachable().empty());
        ASSERT_EQ(graph.edges().size(), size * degree / 2) << size << " " << degree;
        for (Rank rank = 0; rank < size; ++rank) ASSERT_LE(graph.degree(rank), degree);
      }
    }
  }
}

TEST(Graph, RandomFollowsItsSeedAndMixesLikeAnExpander) {
  EXPECT_EQ(random_graph(100, 4, 1).edges(), random_graph(100, 4, 1).edges());
  EXPECT_NE(random_graph(100, 4, 1).edges(), random_graph(100, 4, 2).edges());
  // A Ramanujan graph of degree 4 has (4 - 2 sqrt 3) / 5 = 0.107; the unshuffled start has 0.004.
  EXPECT_GT(spectral_gap(random_graph(100, 4, 1)), 0.09);
}

TEST(Graph, SpectralGapMatchesClosedForms) {
  EXPECT_NEAR(spectral_gap(ring_graph(8)), (2 - 2 * std::cos(2 * std::numbers::pi / 8)) / 3, 1e-12);
  EXPECT_NEAR(spectral_gap(torus_graph(4, 4)), 0.4, 1e-12);
  EXPECT_NEAR(spectral_gap(complete_graph(6)), 1, 1e-12);
  EXPECT_NEAR(spectral_gap(ring_graph(2)), 1, 1e-12);
  const double slowest = 2 - 2 * std::cos(2 * std::numbers::pi / 1024);
  EXPECT_NEAR(spectral_gap(ring_graph(1024)), slowest / 3, 1e-12);
  EXPECT_NEAR(spectral_gap(torus_graph(4, 1024)), slowest / 5, 1e-12);
  // On K(3,3) the most negative eigenvalue, -1/2, is the one that counts.
  std::vector<Edge> edges(9);
  for (Rank i = 0; i < 9; ++i) edges[i] = {i / 3, 3 + i % 3};
  EXPECT_NEAR(spectral_gap(Graph(6, edges)), 0.5, 1e-12);
}

}  // namespace
}  // namespace rumor::test
