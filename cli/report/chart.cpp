#include "cli/report/chart.h"

#include <algorithm>
#include <cmath>
#include <ranges>

#include "cli/report/markup.h"
#include "cli/units.h"

namespace rumor::cli {
namespace {

constexpr double kLeft = 52;
constexpr double kRight = 505;
constexpr double kTop = 10;
constexpr double kBottom = 215;

// Maps a range of values, widened to round numbers, to the page coordinates `from` to `to`.
class Axis {
 public:
  Axis(double least, double most, double from, double to) : from_(from), to_(to) {
    const double span = std::max({most - least, std::abs(most) * 1e-3, most == 0 ? 1.0 : 1e-30});
    step_ = std::pow(10, std::floor(std::log10(span / 5)));
    for (const double factor : {2.0, 2.5, 2.0}) step_ *= span / step_ > 7 ? factor : 1;
    if (most == least && most == std::floor(most)) step_ = std::max(step_, 1.0);
    first_ = std::floor(least / step_);
    ticks_ = std::max(1, static_cast<int>(std::ceil(most / step_ - 1e-9) - first_));
  }

  int ticks() const { return ticks_; }
  double tick(int number) const { return (first_ + number) * step_; }
  std::string at(double value) const {
    return fixed(from_ + (to_ - from_) * (value / step_ - first_) / ticks_, 1);
  }

 private:
  double from_;
  double to_;
  double step_;
  double first_;
  int ticks_;
};

std::string draw_grid(const Axis& x, const Axis& y, const std::string& x_name) {
  std::string svg;
  for (int i = 0; i <= y.ticks(); ++i) {
    const std::string height = y.at(y.tick(i));
    svg += cat("<path d=\"M", kLeft, " ", height, "H", kRight, R"(" stroke="#e3e6ea"/><text x=")",
               kLeft - 6, "\" y=\"", height, R"(" dy="4" text-anchor="end">)",
               rounded(y.tick(i), 6), "</text>");
  }
  for (int i = 0; i <= x.ticks(); ++i) {
    svg += cat("<text x=\"", x.at(x.tick(i)), "\" y=\"", kBottom + 16, "\">", rounded(x.tick(i), 7),
               "</text>");
  }
  return cat(svg, "<text x=\"", (kLeft + kRight) / 2, "\" y=\"", kBottom + 32, "\">",
             escaped(x_name), "</text>\n");
}

std::string draw_curve(const Curve& curve, const Axis& x, const Axis& y) {
  std::string line;
  std::string band;
  std::string dots;
  for (const Curve::Point& it : curve.points) {
    line += cat(x.at(it.x), ",", y.at(it.mean), " ");
    band += cat(x.at(it.x), ",", y.at(it.most), " ");
    if (curve.points.size() > 20) continue;
    dots += cat("<circle cx=\"", x.at(it.x), "\" cy=\"", y.at(it.mean), R"(" r="3"><title>)",
                rounded(it.mean, 4), "</title></circle>");
  }
  for (const Curve::Point& it : std::views::reverse(curve.points)) {
    band += cat(x.at(it.x), ",", y.at(it.least), " ");
  }
  std::string marks;
  for (const double mark : curve.marks) marks += cat("M", x.at(mark), " ", kTop, "V", kBottom);
  return cat("<g fill=\"", curve.colour, "\"><polygon opacity=\"0.15\" points=\"", band, "\"/>",
             dots, R"(</g><g fill="none" stroke=")", curve.colour,
             R"("><polyline stroke-width="1.8" points=")", line, "\"/>",
             marks.empty() ? "" : cat(R"(<path stroke-dasharray="3 3" d=")", marks, "\"/>"),
             "</g>\n");
}

}  // namespace

std::string draw_chart(const std::vector<Curve>& curves, const std::string& x_name) {
  double end = 0;
  double least = HUGE_VAL;
  double most = -HUGE_VAL;
  for (const Curve& curve : curves) {
    for (const Curve::Point& it : curve.points) {
      end = std::max(end, it.x);
      least = std::min(least, it.least);
      most = std::max(most, it.most);
    }
    for (const double mark : curve.marks) end = std::max(end, mark);
  }
  if (least > most) return "";
  const Axis x(0, end, kLeft, kRight);
  const Axis y(least, most, kBottom, kTop);
  std::string svg = R"(<svg role="img" viewBox="0 0 525 252" font-size="12" text-anchor="middle">)";
  svg += draw_grid(x, y, x_name);
  for (const Curve& curve : curves) svg += draw_curve(curve, x, y);
  return svg + "</svg>\n";
}

}  // namespace rumor::cli
