#include <Eigen/Eigenvalues>
#include <cmath>

#include "core/util/random.h"
#include "topology/graph.h"

namespace rumor {
namespace {

struct WeightedEdge {
  Eigen::Index a = 0;
  Eigen::Index b = 0;
  double weight = 0;
};

std::vector<WeightedEdge> weighted_edges(const Graph& graph) {
  std::vector<WeightedEdge> edges;
  const auto add = [&](Rank a, Rank b, double weight) {
    edges.push_back({static_cast<Eigen::Index>(a), static_cast<Eigen::Index>(b), weight});
  };
  if (!graph.is_time_varying()) {
    for (const auto& [a, b] : graph.edges()) add(a, b, graph.weight(a, b));
    return edges;
  }
  const std::size_t period = graph.period();
  for (std::size_t i = 0; i < period * graph.size(); ++i) {
    if (const auto other = graph.target(i % graph.size(), i / graph.size()))
      add(i % graph.size(), *other, 0.25 / static_cast<double>(period));
  }
  return edges;
}

// The Lanczos method (1950) on the graph's Laplacian, which is the identity minus the mixing
// matrix. It builds a tridiagonal matrix whose extreme eigenvalues approach the Laplacian's. Its
// vectors have the mean 0, which leaves out the eigenvalue 0 of consensus.
class Lanczos {
 public:
  explicit Lanczos(const Graph& graph)
      : edges_(weighted_edges(graph)),
        next_(static_cast<Eigen::Index>(graph.size())),
        current_(Eigen::VectorXd::Zero(next_.size())) {
    Random random(0);
    for (double& value : next_) value = random.uniform();
    next_.array() -= next_.mean();
  }

  std::size_t steps() const { return diagonal_.size(); }
  /// Whether the eigenvalues are exact, because the vectors span all that they can reach.
  bool is_exhausted() const { return next_.norm() < 1e-11; }

  void step() {
    const double length = next_.norm();
    if (steps() > 0) off_diagonal_.push_back(length);
    current_.swap(next_);
    current_ /= length;
    next_ *= -length;
    for (const auto& [a, b, weight] : edges_) {
      const double flow = weight * (current_[a] - current_[b]);
      next_[a] += flow;
      next_[b] -= flow;
    }
    diagonal_.push_back(next_.dot(current_));
    next_ -= diagonal_.back() * current_;
    next_.array() -= next_.mean();
  }

  /// The least and the greatest eigenvalue so far.
  Eigen::Array2d extremes() const {
    const auto view = [](const std::vector<double>& it) {
      return Eigen::VectorXd::Map(it.data(), std::ssize(it));
    };
    Eigen::SelfAdjointEigenSolver<Eigen::MatrixXd> solver;
    solver.computeFromTridiagonal(view(diagonal_), view(off_diagonal_), Eigen::EigenvaluesOnly);
    return {solver.eigenvalues().minCoeff(), solver.eigenvalues().maxCoeff()};
  }

 private:
  std::vector<WeightedEdge> edges_;
  Eigen::VectorXd next_;
  Eigen::VectorXd current_;
  std::vector<double> diagonal_;
  std::vector<double> off_diagonal_;
};

}  // namespace

double spectral_gap(const Graph& graph) {
  if (graph.size() == 1) return 1;
  Lanczos lanczos(graph);
  Eigen::Array2d found(0, 0);
  for (std::size_t goal = 32; !lanczos.is_exhausted() && lanczos.steps() < 4 * graph.size();
       goal *= 2) {
    while (lanczos.steps() < goal && !lanczos.is_exhausted()) lanczos.step();
    const Eigen::Array2d before = std::exchange(found, lanczos.extremes());
    if (((found - before).abs() <= 1e-9 * found + 1e-14).all()) break;
  }
  // Later digits are rounding noise.
  constexpr double kDigits = 1e13;
  return std::round(std::min(found[0], 2 - found[1]) * kDigits) / kDigits;
}

}  // namespace rumor
