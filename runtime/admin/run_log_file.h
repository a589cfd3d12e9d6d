#pragma once

#include <rumor/stats.h>

#include <chrono>
#include <filesystem>
#include <nlohmann/json_fwd.hpp>
#include <optional>
#include <string>
#include <vector>

#include "algorithms/validated_options.h"
#include "runtime/util/descriptor.h"

namespace rumor {

inline constexpr int kResultsFormat = 1;

/// One peer's JSON Lines log, as in docs/reference/file-formats.md. It appends, so an earlier run's
/// lines stay. A line that does not fit on the disk is left out whole, with one warning.
class RunLogFile {
 public:
  using Fields = nlohmann::ordered_json;

  /// Throws InvalidArgument if it cannot write the file.
  RunLogFile(const std::filesystem::path& folder, const std::string& peer);
  /// Throws InvalidArgument if another process has called this for the same file, and still runs.
  void keep_others_out();

  // Each of these writes one line, with the fields that every peer has and then the caller's own.

  /// Starts the clock.
  void start(const ValidatedOptions& options, const std::vector<std::string>& neighbours,
             const Stats& stats, const Fields& own);
  void step(std::size_t members, const Stats& stats, const Fields& own);
  void write(const char* event, const Fields& own);

  double seconds() const;

 private:
  void append(Fields line, const Fields& own);

  std::filesystem::path path_;
  std::string peer_;
  Descriptor file_;
  bool warned_ = false;
  std::optional<Descriptor> claim_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

}  // namespace rumor
