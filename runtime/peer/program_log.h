#pragma once

#include <functional>
#include <mutex>

#include "runtime/admin/run_log_file.h"

namespace rumor {

/// Writes the run log of a program, for the option `log_dir`. Any thread may call it.
class ProgramLog {
 public:
  /// Throws InvalidArgument if it cannot write into the folder.
  void open(const std::filesystem::path& folder, const std::string& peer);

  // These do nothing unless the log is open.

  void start(const ValidatedOptions& options, const std::vector<std::string>& neighbours,
             const Stats& stats);
  void add_loss(double loss);
  /// Writes a line if one is due. They get rarer as the run goes on.
  void step(const Stats& stats, const std::function<std::size_t()>& count_members);
  /// Each of these closes the log.
  void end(const Stats& stats);
  void stop(const Stats& stats);
  void fail(const std::string& message);

 private:
  void write_step(const Stats& stats);

  std::mutex mutex_;
  std::optional<RunLogFile> file_;
  std::size_t members_ = 0;
  // These describe the last line, and the time since.
  std::uint64_t logged_steps_ = 0;
  double logged_seconds_ = 0;
  double loss_sum_ = 0;
  double losses_ = 0;
};

}  // namespace rumor
