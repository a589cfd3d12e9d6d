#include <Eigen/Eigenvalues>
#include <cmath>

#include "topology/graph.h"

namespace rumor {

double spectral_gap(const Graph& graph) {
  const auto size = static_cast<Eigen::Index>(graph.size());
  if (size == 1) return 1;
  Eigen::MatrixXd mixing = Eigen::MatrixXd::Identity(size, size);
  for (const auto& [a, b] : graph.edges()) {
    const auto weight = mixing_weight<double>(graph.degree(a), graph.degree(b));
    const auto i = static_cast<Eigen::Index>(a);
    const auto j = static_cast<Eigen::Index>(b);
    mixing(i, j) = mixing(j, i) = weight;
    mixing(i, i) -= weight;
    mixing(j, j) -= weight;
  }
  const Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver(mixing, Eigen::EigenvaluesOnly);
  const auto& ascending = solver.eigenvalues();
  return 1 - std::max(std::abs(ascending(0)), std::abs(ascending(size - 2)));
}

}  // namespace rumor
