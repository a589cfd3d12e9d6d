#include "topology/files/graph_file.h"

#include <gmock/gmock.h>

#include "core/util/text.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

class GraphFile : public ::testing::Test {
 protected:
  Topology read(const std::string& text, const std::string& more = "") const {
    folder.write("g", text);
    return read_topology(folder.write("t.yaml", cat("graph: {file: g", more, R"(}
peers: [{name: a, address: "n:1"}, {name: b, address: "n:2"}, {name: c, address: "n:3"}])")));
  }
  TempFolder folder;
};

TEST_F(GraphFile, EveryFormatGivesTheSamePath) {
  for (const char* text : {
           "0 2\n2 1",
           "a c {}\nb c {'colour': '#fff', 'at': (1, 2)}",
           "\xEF\xBB\xBF# A path\r\n\r\n  0\t2  # first\r\n2,1 \r1 1\n",
           "10 30\n30 20",
           "source,target\na,c\nc,b",
           ",source,target\n0,0,2\n1,2,1\n",
           ",0,1\n0,0,2\n1,2,1\n",
           "Unnamed: 0,Target,Type,Source\n0,a,Undirected,c\n1,c,Undirected,b",
           "\xEF\xBB\xBFsep=;\r\n;;\r\n;\"From\";\"To\";\r\n;a;c;\r\n;;\r\n;c;b;\r\n",
           "left\tright\n0\t2\n2\t1",
           "\"from\" \"to\"\n\"1\" \"a\" \"c\"\n\"2\" \"c\" \"b\"",
           "u w\nw v",
           "(0, 2) (1, 0) {}\n(0, 10) (1,0) {}",
           "3\n0 2\n1 2\n2 0\n2 1\n",
           R"({"nodes": [{"id": "c"}, {"id": "a"}, {"id": "b"}],
               "links": [{"source": "a", "target": "c"}, {"source": "c", "target": "b"}]})",
       }) {
    const Graph graph = read(text).graph;
    EXPECT_THAT(graph.edges(), ElementsAre(Edge(0, 2), Edge(1, 2))) << text;
    EXPECT_TRUE(graph.weights.empty());
  }
}

TEST_F(GraphFile, EveryFormatGivesTheSameWeightsAndTheyAreWrittenBack) {
  for (const char* text : {
           "0 2 0.25\n1 2 0.5",
           "source,target,km,weight\na,c,7,0.25\nb,c,9,0.5",
           "one;other;Weight\na;c;0,25\nb;c;0,5",
           ",0,1,2\n0,0,2,0.25\n1,1,2,0.5",
           ",a,b,c\na,0.75,0,0.25\nb,0,0.5,0.5\nc,0.25,0.5,0.25",
           "a,b,c\n0.75,0,0.25\n0,0.5,0.5\n0.25,0.5,0.25",
           "a c {'Weight': np.float64(0.25)}\nb c {'x': {'weight': 9}, 'weight': 0.5}\nb b 0.5",
           "0.75 0 0.25\n0 0.5 0.5\n0.25 0.5 0.25",
           "3/4, \"0\", 1/4\n0, 1/2, 1/2\n1/4, 1/2, 1/4",
           "[[0.75 0.\n  0.25]\n [0.   0.5  0.5 ]\n [0.25 0.5  0.25]]",
           "[[0.75, 0, 0.25], [0, 0.5, 0.5], [0.25, 0.5, 0.25]]",
       }) {
    const Topology topology = read(text);
    const std::map<Edge, double> expected = {{{0, 2}, 0.25}, {{1, 2}, 0.5}};
    EXPECT_EQ(topology.graph.weights, expected) << text;
    EXPECT_EQ(read_topology(folder.write("again.yaml", to_yaml(topology))).graph.weights, expected);
  }
  EXPECT_NEAR(spectral_gap(read("0 1 0.1\n1 2 0.1\n0 2 0.1").graph), 0.3, 1e-9);
  EXPECT_EQ(read("0 1 1\n1 0 1\n1 1 0", ", weights: Metropolis").graph.edges().size(), 3);
}

TEST_F(GraphFile, EachMistakeHasItsLineAndCause) {
  const std::vector<std::pair<std::string, std::string>> cases = {
      {"0 1 0.6\n1 2 0.6", R"(g:2: the weights of row "1" sum to 1.2)"},
      {".5 .25 .25\n.25 .5 .25\n.25 .25 .4", R"(g:3: the weights of row "2" sum to 0.9)"},
      {".5 .5 0\n0 .5 .5\n.5 0 .5",
       R"(g:1: row "0" has the weight 0.5 for "1", but row "1" has 0)"},
      {"0 1 -0.1\n1 2 0.1", "g:1: row \"0\" has the weight -0.1 for \"1\", but none may be"},
      {"0 1 0.1\n1 2", "g:2: this edge has no weight"},
      {"0 1 0.1\n1 2 0.1\n0 1 0.2", "g:3: the edge from \"0\" to \"1\" has another weight"},
      {"0 1 nan\n1 2 0.1", "g:1: the weight \"nan\" is not a number"},
      {".5 .5 0\n.5 .5\n0 0 1", "g:2: this row has 2 numbers, but the matrix has 3 rows"},
      {"NaN 0 0 0\n0 1 0 0\n0 0 1 0\n0 0 0 1", "g:1: the weight \"NaN\" is not a number"},
      {"a b\nb d", "g:2: node \"d\" is not a peer"},
      {"0 1\n1 2\n2 3", "g:3: the graph has 4 nodes, but there are 3 peers"},
      {"3\n0 1\n1 3", "g:3: node \"3\" is not one of 0 to 2"},
      {"3\n0 1", "the graph is disconnected: no path leads from \"a\" to \"c\""},
      {"New York Boston {}", "g:1: \"New York Boston {}\" is no edge"},
      {"0 1\n(1, 2 {}", "g:2: a bracket or a quote is not closed"},
      {"source,target\na,c\nb,", "g:3: this row does not fit the header \"source, target\""},
      {"source,target,weight\na,c,0,25\nb,c,0.5", "g:2: this row does not fit the header"},
      {"# nothing", "there is no edge in it"},
      {std::string("0 1\n\0", 5), "Save it as UTF-8"},
      {R"({"nodes": [{"id": 0}], "edges": [{"source": 0, "target": 1}]})", "not in nodes"},
      {std::string(kMaxGraphFileBytes + 1, '0'), "larger than the limit"},
      {"{\"nodes\": " + std::string(5000, '['), "nested more than 16 levels"},
  };
  for (const auto& it : cases)
    EXPECT_THAT(message_of([&] { read(it.first); }), HasSubstr(it.second));
  EXPECT_THAT(message_of([] { make_topology("{edges: [[0, 1, 1]]}", 2, ""); }),
              HasSubstr("would swap their models for ever"));
}

}  // namespace
}  // namespace rumor::test
