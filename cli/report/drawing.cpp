#include "cli/report/drawing.h"

#include <complex>
#include <numbers>

#include "cli/report/markup.h"
#include "cli/units.h"

namespace rumor::cli {
namespace {

using Spot = std::complex<double>;

constexpr double kSide = 480;
constexpr double kMargin = 60;
constexpr std::size_t kMostLabels = 64;
constexpr std::size_t kMostRelaxed = 400;
constexpr std::size_t kMostEdges = 20'000;

// Peers that no path joins count as being at the greatest possible distance.
std::vector<double> hops_from(const Graph& graph, Rank start) {
  const auto far = static_cast<double>(graph.size());
  std::vector<double> hops(graph.size(), far);
  hops[start] = 0;
  std::vector<Rank> queue = {start};
  for (std::size_t next = 0; next < queue.size(); ++next) {
    for (const Rank other : graph.neighbours(queue[next])) {
      if (hops[other] < far) continue;
      hops[other] = hops[queue[next]] + 1;
      queue.push_back(other);
    }
  }
  return hops;
}

// Stress majorization (Gansner, Koren and North, 2004): distances on the page approach hop counts.
void relax(const Graph& graph, std::vector<Spot>& spots) {
  std::vector<std::vector<double>> hops(graph.size());
  for (Rank rank = 0; rank < graph.size(); ++rank) {
    hops[rank] = hops_from(graph, rank);
    spots[rank] += std::polar(0.05, static_cast<double>(rank * rank));
  }
  for (int sweep = 0; sweep < 200; ++sweep) {
    for (Rank rank = 0; rank < graph.size(); ++rank) {
      Spot sum;
      double weights = 0;
      for (Rank other = 0; other < graph.size(); ++other) {
        if (other == rank) continue;
        const double length = hops[rank][other];
        const Spot away = spots[rank] - spots[other];
        sum += (spots[other] + away * length / (std::sqrt(std::norm(away)) + 1e-9)) /
               (length * length);
        weights += 1 / (length * length);
      }
      spots[rank] = sum / weights;
    }
  }
}

// A graph that is dense, or is a ring with the same chords at every peer, is clearest on a circle.
bool suits_circle(const Graph& graph, const std::vector<Edge>& edges) {
  return graph.size() > kMostRelaxed || edges.size() > 3 * graph.size() ||
         std::ranges::all_of(edges, [&](const Edge& it) {
           return graph.has_edge((it.first + 1) % graph.size(), (it.second + 1) % graph.size());
         });
}

// The positions are centred on 0, and lie within the drawing's margin.
std::vector<Spot> lay_out(const Graph& graph, const std::vector<Edge>& edges) {
  const auto size = static_cast<double>(graph.size());
  std::vector<Spot> spots(graph.size());
  for (Rank rank = 0; rank < graph.size(); ++rank) {
    spots[rank] = std::polar(1.0, std::numbers::pi * (2 * static_cast<double>(rank) / size - 0.5));
  }
  if (!suits_circle(graph, edges)) relax(graph, spots);
  Spot centre;
  for (const Spot spot : spots) centre += spot / size;
  double reach = 1e-9;
  for (Spot& spot : spots) {
    spot -= centre;
    reach = std::max({reach, std::abs(spot.real()), std::abs(spot.imag())});
  }
  for (Spot& spot : spots) spot *= (kSide / 2 - kMargin) / reach;
  return spots;
}

std::string spot_text(Spot spot, const char* x, const char* y) {
  return cat(" ", x, "=\"", fixed(spot.real(), 1), "\" ", y, "=\"", fixed(spot.imag(), 1), "\"");
}

}  // namespace

std::string draw_graph(const Graph& graph, const std::vector<std::string>& names,
                       const std::string& colour, const std::set<std::string>& lost) {
  const std::vector<Edge> edges = graph.edges();
  const std::vector<Spot> spots = lay_out(graph, edges);
  std::string svg = cat(R"(<svg xmlns="http://www.w3.org/2000/svg" role="img" viewBox=")",
                        -kSide / 2, " ", -kSide / 2, " ", kSide, " ", kSide,
                        R"(" font-family="sans-serif" font-size="13" text-anchor="middle">)",
                        "\n<title>", names.size(), " peers, ", edges.size(), " edges</title>\n",
                        R"(<g stroke="#8a94a0" stroke-opacity="0.7">)", "\n");
  for (std::size_t i = 0; i < edges.size(); i += 1 + edges.size() / kMostEdges) {
    const auto [a, b] = edges[i];
    const double width = graph.weights.empty() ? 1.2 : 0.5 + 6 * graph.weight(a, b);
    svg += cat("<line", spot_text(spots[a], "x1", "y1"), spot_text(spots[b], "x2", "y2"),
               " stroke-width=\"", fixed(width, 1), "\"/>\n");
  }
  svg += "</g>\n";
  const double radius = std::clamp(300 / static_cast<double>(names.size()), 1.0, 7.0);
  for (Rank rank = 0; rank < names.size(); ++rank) {
    const bool is_lost = lost.contains(names[rank]);
    svg += cat("<circle", spot_text(spots[rank], "cx", "cy"), " r=\"", fixed(radius, 1),
               "\" fill=\"", is_lost ? "white" : colour, "\" stroke=\"", colour, "\"><title>",
               escaped(names[rank]), is_lost ? " (lost)" : "", "</title></circle>\n");
    if (names.size() > kMostLabels) continue;
    const Spot outward = std::polar(1.0, std::arg(spots[rank]));
    const Spot label = spots[rank] + Spot(30 * outward.real(), 17 * outward.imag() + 4);
    svg += cat("<text", spot_text(label, "x", "y"), names.size() > 24 ? " font-size=\"9\">" : ">",
               escaped(names[rank]), "</text>\n");
  }
  return svg + "</svg>\n";
}

}  // namespace rumor::cli
