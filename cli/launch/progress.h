#pragma once

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

namespace rumor::cli {

/// Follows the peers' logs. On a terminal it redraws a table. Into a pipe it prints a line after
/// each tenth of the run.
class Progress {
 public:
  /// Create this before the peers start. Whatever the logs hold by then belongs to an earlier run.
  Progress(const std::filesystem::path& folder, const std::vector<std::string>& names);

  void update();
  /// Prints a line on stderr without tearing the table.
  void interject(const std::string& line);
  bool has_started() const;
  /// If some peers stopped on request and none reached the end, returns the furthest step of those
  /// peers.
  std::optional<std::uint64_t> stopped_at() const;

 private:
  struct Row {
    std::string name;
    std::filesystem::path log{};
    std::uintmax_t position = 0;
    std::uint64_t step = 0;
    std::uint64_t steps = 0;
    std::uint64_t bytes_sent = 0;
    double loss = 0;
    double seconds = 0;
    std::string event{};  // The kind of the last event in the log.
    std::chrono::steady_clock::time_point heard{};

    bool catch_up();
    std::string text(std::size_t name_width) const;
  };

  Row total() const;
  void draw();
  void erase();

  std::vector<Row> rows_;
  bool terminal_;
  std::size_t lines_drawn_ = 0;
  std::uint64_t tenths_shown_ = 0;
};

/// Prints the closing summary of the run in `folder`.
void print_summary(const std::filesystem::path& folder);

}  // namespace rumor::cli
