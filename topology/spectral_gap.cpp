#include <Eigen/Eigenvalues>
#include <cmath>

#include "topology/graph.h"

namespace rumor {

double spectral_gap(const Graph& graph) {
  const auto size = static_cast<Eigen::Index>(graph.size());
  if (size == 1) return 1;
  Eigen::MatrixXd mixing = Eigen::MatrixXd::Identity(size, size);
  const auto add = [&](Rank a, Rank b, double weight) {
    const auto i = static_cast<Eigen::Index>(a);
    const auto j = static_cast<Eigen::Index>(b);
    mixing(j, i) = mixing(i, j) += weight;
    mixing(i, i) -= weight;
    mixing(j, j) -= weight;
  };
  if (graph.rotation == Rotation::kNone) {
    for (const auto& [a, b] : graph.edges()) add(a, b, graph.weight(a, b));
  } else {
    for (std::size_t i = 0; i < graph.period() * graph.size(); ++i) {
      if (const auto other = graph.target(i % graph.size(), i / graph.size())) {
        add(i % graph.size(), *other, 0.25 / static_cast<double>(graph.period()));
      }
    }
  }
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(mixing, Eigen::EigenvaluesOnly);
  const auto& ascending = solver.eigenvalues();
  return 1 - std::max(std::abs(ascending(0)), std::abs(ascending(size - 2)));
}

}  // namespace rumor
