// The command `rumor report`.

#include <rumor/error.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/report/chart.h"
#include "cli/report/drawing.h"
#include "cli/report/history.h"
#include "cli/report/markup.h"
#include "cli/units.h"
#include "runtime/util/files.h"

namespace rumor::cli {
namespace {

// Okabe and Ito's colours, which colour-blind readers can tell apart, and three more.
constexpr std::array kColours = {"#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00",
                                 "#56b4e9", "#000000", "#7a5195", "#8c6d31", "#777777"};
constexpr std::size_t kMostPoints = 200;
constexpr std::size_t kMostEvents = 200;
constexpr std::string_view kPageMark = R"(<meta name="generator" content="rumor report">)";

constexpr const char* kPageStyle = R"(<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Rumor report</title>
<style>
body { font: 15px/1.45 system-ui, sans-serif; color: #1c2128; background: white; max-width: 1150px;
       margin: 2em auto; padding: 0 1em }
h2 { margin-top: 1.6em } h3 { margin: 0; font-size: 1em; overflow-wrap: anywhere }
small { color: #57606a; font-weight: normal } label { margin-right: 1em }
.wide { overflow-x: auto } table { border-collapse: collapse }
th, td { text-align: left; vertical-align: top; padding: .25em 1.5em .25em 0;
         border-bottom: 1px solid #e3e6ea; overflow-wrap: break-word; max-width: 40em }
.grid { display: grid; gap: 1.5em; margin-top: 1em;
        grid-template-columns: repeat(auto-fill, minmax(min(100%, 340px), 1fr)) }
#step:checked ~ .by-seconds, #seconds:checked ~ .by-step { display: none }
</style>
)";

struct Shown {
  std::string label;  // Escaped, with its colour.
  std::string colour;
  History history;
};

using Abscissa = double History::Moment::*;

// Each peer counts once in each range of x, with the mean of its samples there.
Curve curve_of(const Shown& run, History::Measure measure, Abscissa x, double stretches) {
  double end = 1e-9;
  for (const auto& samples : run.history.samples) {
    for (const History::Sample& it : samples) end = std::max(end, it.*x);
  }
  struct Sum {
    double x = 0;
    double y = 0;
    double count = 0;
  };
  std::map<double, std::map<const void*, Sum>> sums;
  for (const auto& samples : run.history.samples) {
    for (const History::Sample& it : samples) {
      if (!it.values[measure]) continue;
      Sum& sum = sums[std::ceil(it.*x / end * stretches)][&samples];
      sum = {sum.x + it.*x, sum.y + *it.values[measure], sum.count + 1};
    }
  }
  Curve curve{run.colour};
  for (const auto& [stretch, peers] : sums) {
    Curve::Point point = {0, 0, HUGE_VAL, -HUGE_VAL};
    const auto count = static_cast<double>(peers.size());
    for (const auto& [peer, sum] : peers) {
      const double y = sum.y / sum.count;
      point = {point.x + sum.x / sum.count / count, point.mean + y / count,
               std::min(point.least, y), std::max(point.most, y)};
    }
    curve.points.push_back(point);
  }
  for (const History::Event& it : run.history.events) {
    if (measure == History::kMembers && curve.marks.size() < kMostEvents)
      curve.marks.push_back(it.*x);
  }
  return curve;
}

std::string charts_of(const std::vector<Shown>& runs, Abscissa x, const std::string& x_name) {
  constexpr std::array<const char*, History::kMeasures> kTitles = {
      "Loss <small>on training batches</small>",
      "Test loss <small>of each model; last, of their average</small>",
      "Accuracy <small>% on training batches</small>",
      "Test accuracy <small>% of each model; last, of their average</small>",
      "Disagreement <small>% of the weights' size</small>",
      "Traffic <small>MB that a peer has sent</small>",
      "Waiting <small>% of a peer's time</small>",
      "Members <small>dashes mark failures</small>"};
  std::string html = cat("<div class=\"grid by-", x_name, "\">\n");
  for (std::size_t measure = 0; measure < kTitles.size(); ++measure) {
    std::vector<Curve> curves;
    for (const Shown& run : runs) {
      // Peers log at the same steps, but not at the same times.
      const auto lines = std::ranges::max_element(run.history.samples, {}, [](const auto& it) {
                           return it.size();
                         })->size();
      const std::size_t stretches = x == &History::Moment::step
                                        ? kMostPoints
                                        : std::clamp<std::size_t>(lines / 2, 1, kMostPoints);
      curves.push_back(
          curve_of(run, static_cast<History::Measure>(measure), x, static_cast<double>(stretches)));
    }
    const std::string chart = draw_chart(curves, x_name);
    if (!chart.empty()) html += cat("<div><h3>", kTitles[measure], "</h3>", chart, "</div>\n");
  }
  return html + "</div>\n";
}

std::vector<std::pair<std::string, std::string>> facts_of(const History& run) {
  History::Moment end;
  double megabytes = 0;
  for (const auto& samples : run.samples) {
    double sent = 0;
    for (const History::Sample& it : samples) {
      end = {std::max(end.seconds, it.seconds), std::max(end.step, it.step)};
      sent = it.values[History::kMegabytes].value_or(sent);
    }
    megabytes += sent / static_cast<double>(run.samples.size());
  }
  const char* missing = run.is_finished ? "none" : "not finished";
  std::vector<std::pair<std::string, std::string>> facts = {
      {"test accuracy", run.test_accuracy ? fixed(*run.test_accuracy, 2) + "%" : missing},
      {"test loss", run.test_loss ? rounded(*run.test_loss, 4) : missing},
      {"steps", fixed(end.step, 0)},
      {"time", time_text(end.seconds)},
      {"sent by a peer", size_text(1e6 * megabytes)},
      {"peers", cat(run.names.size(), run.lost.empty() ? "" : ", lost: ", join(run.lost))}};
  facts.insert(facts.end(), run.settings.begin(), run.settings.end());
  return facts;
}

std::string table_of(const std::vector<Shown>& runs) {
  std::string head = "<tr><th></th>";
  std::vector<std::string> rows;
  for (const Shown& run : runs) {
    head += cat("<th>", run.label, "</th>");
    const auto facts = facts_of(run.history);
    for (std::size_t i = 0; i < facts.size(); ++i) {
      if (i == rows.size()) rows.push_back(cat("<tr><th>", facts[i].first, "</th>"));
      rows[i] += cat("<td>", escaped(facts[i].second), "</td>");
    }
  }
  return cat("<div class=\"wide\"><table>", head, "</tr>\n", join(rows, "</tr>\n"),
             "</tr></table></div>\n");
}

std::string failures_of(const std::vector<Shown>& runs) {
  std::string rows;
  for (const Shown& run : runs) {
    const std::vector<History::Event>& events = run.history.events;
    for (const auto& it : std::span(events).first(std::min(events.size(), kMostEvents))) {
      rows += cat("<tr><td>", run.label, "</td><td>", time_text(it.seconds), "</td><td>",
                  fixed(it.step, 0), "</td><td>", escaped(it.peer + " " + it.text), "</td></tr>\n");
    }
    if (events.size() <= kMostEvents) continue;
    rows += cat("<tr><td>", run.label, "</td><td colspan=\"3\">and ", events.size() - kMostEvents,
                " more</td></tr>\n");
  }
  if (rows.empty()) return "<p>None.</p>\n";
  return cat("<div class=\"wide\"><table><tr><th>Run</th><th>Time</th><th>Step</th><th>Event</th>",
             "</tr>\n", rows, "</table></div>\n");
}

std::string page_of(const std::vector<Shown>& runs) {
  std::string graphs;
  std::string legend;
  for (const Shown& run : runs) {
    graphs += cat("<div><h3>", run.label, "</h3>",
                  draw_graph(run.history.graph, run.history.names, run.colour, run.history.lost),
                  "</div>\n");
    legend += run.label + " &emsp; ";
  }
  return cat("<!doctype html>\n<html lang=\"en\">\n", kPageMark, "\n", kPageStyle,
             "<h1>Rumor report</h1>\n", table_of(runs), "<h2>Over time</h2>\n<p>", legend,
             "<small>A line is the mean of the peers, and its band is their range.</small></p>\n",
             R"(<input type="radio" name="x" id="step" checked><label for="step">By step</label>)",
             R"(<input type="radio" name="x" id="seconds"><label for="seconds">By seconds</label>)",
             charts_of(runs, &History::Moment::step, "step"),
             charts_of(runs, &History::Moment::seconds, "seconds"), "<h2>Failures</h2>\n",
             failures_of(runs), "<h2>Graphs</h2>\n<div class=\"grid\">\n", graphs,
             "</div>\n</html>\n");
}

}  // namespace

int write_report(const ReportArguments& arguments) {
  if (arguments.folders.size() > kColours.size()) {
    throw InvalidArgument(
        cat("there are ", arguments.folders.size(), " runs; the limit is ", kColours.size(), "."));
  }
  if (std::filesystem::exists(arguments.out) &&
      read_file(arguments.out, std::size_t{1} << 28).find(kPageMark) == std::string::npos) {
    throw InvalidArgument(
        cat("this would overwrite your ", quote(arguments.out), ". Pick another --out."));
  }
  std::vector<Shown> runs;
  std::vector<std::string> notices;
  for (const std::string& folder : arguments.folders) {
    const char* colour = kColours[runs.size()];
    runs.push_back(
        {cat("<span style=\"color: ", colour, "\">&#9632;</span>&nbsp;", escaped(folder)), colour,
         read_history(folder, notices)});
  }
  for (const std::string& notice : notices) std::cerr << "rumor: " << notice << "\n";
  replace_file(arguments.out, page_of(runs));
  std::cout << "Wrote " << arguments.out << "\n";
  return 0;
}

}  // namespace rumor::cli
