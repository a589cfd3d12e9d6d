#pragma once

#include <string>
#include <vector>

namespace rumor::cli {

/// A measure of all peers over time. All numbers are finite.
struct Curve {
  struct Point {
    double x;
    double mean;
    double least;
    double most;
  };

  std::string colour;
  std::vector<Point> points{};
  std::vector<double> marks{};  ///< The x values at which something went wrong.
};

/// Returns an SVG element with a line for each curve's mean, inside a band from its minimum to its
/// maximum. The result is empty if no curve has a point.
std::string draw_chart(const std::vector<Curve>& curves, const std::string& x_name);

}  // namespace rumor::cli
