#include "cli/launch/progress.h"

#include <sys/ioctl.h>
#include <unistd.h>

#include <algorithm>
#include <cmath>
#include <fstream>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/units.h"

namespace rumor::cli {
namespace {

using Json = nlohmann::json;

constexpr std::size_t kBarWidth = 20;
// A peer whose log is this much older than another's has most likely died.
constexpr std::chrono::seconds kStale{3};

}  // namespace

// Reads the log's new lines, and returns whether there were any.
bool Progress::Row::catch_up() {
  std::ifstream file(log);
  file.seekg(static_cast<std::streamoff>(position));
  const std::uintmax_t before = position;
  // A last line without a newline is still being written.
  for (std::string line; std::getline(file, line) && !file.eof();) {
    position += line.size() + 1;
    const Json entry = Json::parse(line, nullptr, false);
    if (!entry.is_object()) continue;
    heard = std::chrono::steady_clock::now();
    event = entry.value("event", event);
    steps = entry.value("steps", steps);
    step = entry.value("step", step);
    bytes_sent = entry.value("bytes_sent", bytes_sent);
    seconds = entry.value("seconds", seconds);
    if (entry.contains("loss"))
      loss = entry["loss"].is_number() ? entry["loss"].get<double>() : NAN;
  }
  return position != before;
}

std::string Progress::Row::text(std::size_t name_width) const {
  if (step == 0) return fmt::format("{:<{}}  starting", name, name_width);
  const std::string bar(std::min(kBarWidth, kBarWidth * step / std::max(steps, step)), '#');
  return fmt::format("{:<{}}  [{:.<{}}] {:>{}}/{}  loss {:.3f}  sent {:>8}  {:.0f} s", name,
                     name_width, bar, kBarWidth, step, cat(steps).size(), steps, loss,
                     size_text(static_cast<double>(bytes_sent)), seconds);
}

Progress::Progress(const std::filesystem::path& folder, const std::vector<std::string>& names)
    : terminal_(isatty(STDOUT_FILENO) != 0 && environment_variable("TERM") != "dumb") {
  for (const std::string& name : names) {
    Row row{name, folder / (name + ".jsonl")};
    std::error_code missing;
    const std::uintmax_t size = std::filesystem::file_size(row.log, missing);
    row.position = missing ? 0 : size;
    rows_.push_back(std::move(row));
  }
}

void Progress::update() {
  bool changed = false;
  for (Row& row : rows_) changed = row.catch_up() || changed;
  if (terminal_) {
    if (changed || lines_drawn_ == 0) draw();
    return;
  }
  const Row all = total();
  if (all.step == 0 || all.step * 10 / all.steps <= tenths_shown_) return;
  tenths_shown_ = all.step * 10 / all.steps;
  std::cout << all.text(0) << "\n" << std::flush;
}

void Progress::interject(const std::string& line) {
  erase();
  std::cout << std::flush;
  std::cerr << line << "\n";
}

bool Progress::has_started() const {
  return std::ranges::any_of(rows_, [](const Row& row) { return row.steps > 0; });
}

std::optional<std::uint64_t> Progress::stopped_at() const {
  std::optional<std::uint64_t> step;
  for (const Row& row : rows_) {
    if (row.event == "end") return std::nullopt;
    if (row.event == "stop") step = std::max(step.value_or(0), row.step);
  }
  return step;
}

// Returns the step of the slowest living peer, the peers' mean loss, and the sum of their bytes.
Progress::Row Progress::total() const {
  const auto latest = std::ranges::max_element(rows_, {}, &Row::heard)->heard;
  std::vector<Row> living = rows_;
  std::erase_if(living, [&](const Row& row) { return row.heard + kStale < latest; });
  Row all = std::ranges::min(living, {}, &Row::step);
  all.name = "all";
  all.steps = std::max(all.steps, all.step);
  all.bytes_sent = 0;
  all.loss = 0;
  for (const Row& row : rows_) all.bytes_sent += row.bytes_sent;
  for (const Row& row : living) all.loss += row.loss / static_cast<double>(living.size());
  return all;
}

void Progress::draw() {
  winsize window{};
  if (ioctl(STDOUT_FILENO, TIOCGWINSZ, &window) != 0 || window.ws_col == 0) window = {24, 80};
  // The table can only be redrawn if it neither scrolls nor wraps.
  std::vector<Row> shown = rows_.size() + 3 <= window.ws_row ? rows_ : std::vector<Row>();
  shown.push_back(total());
  std::size_t name_width = 0;
  for (const Row& row : shown) name_width = std::max(name_width, row.name.size());
  erase();
  for (const Row& row : shown)
    std::cout << row.text(name_width).substr(0, window.ws_col - 1) << "\n";
  std::cout << std::flush;
  lines_drawn_ = shown.size();
}

void Progress::erase() {
  if (lines_drawn_ > 0) std::cout << "\x1b[" << lines_drawn_ << "A\x1b[J";
  lines_drawn_ = 0;
}

void print_summary(const std::filesystem::path& folder) {
  const Json summary = Json::parse(std::ifstream(folder / "summary.json"));
  const auto parameters = summary.at("parameters").get<double>();
  double sent = 0;
  double values = 0;
  for (const Json& peer : summary.at("peers")) {
    sent += peer.at("bytes_sent").get<double>();
    values += parameters * peer.at("steps").get<double>() * peer.at("degree").get<double>();
  }
  if (summary.value("task", "classification") == "classification") {
    std::cout << "\nTest accuracy  " << fixed(summary.at("test_accuracy"), 2) << "%\n";
  } else {
    const Json& loss = summary.at("test_loss");
    std::cout << "\nTest loss      " << (loss.is_null() ? "not finite" : rounded(loss, 4)) << "\n";
  }
  std::cout << "Bytes sent     " << size_text(sent);
  if (values > 0) {
    std::cout << " (" << fixed(sent / values, 3) << " per parameter, neighbour and step)\n"
              << "Saving         " << fixed(4 * values / sent, 2)
              << "x against float32, which sends " << size_text(4 * values);
  }
  if (const auto lost = summary.value("lost", std::vector<std::string>()); !lost.empty()) {
    std::cout << "\nLost peers     " << join(lost);
  }
  if (const auto apart = summary.value("left_out", std::vector<std::string>()); !apart.empty()) {
    std::cout << "\nNot averaged   " << join(apart);
  }
  std::cout << "\nTime           " << fixed(summary.at("seconds"), 1) << " s on "
            << summary.at("kernel").get<std::string>() << "\n"
            << "Results        " << folder.string() << "\n";
}

}  // namespace rumor::cli
