#pragma once

#include <rumor/stats.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/data/dataset.h"
#include "runtime/admin/run_log_file.h"

// The files that a run leaves. docs/reference/file-formats.md describes them.
namespace rumor::daemon {

struct PeerTotals {
  std::string name;
  std::uint64_t steps = 0;
  std::uint64_t neighbours = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t rollbacks = 0;
};

/// How well a model does on test samples.
struct Score {
  double accuracy = 0;  ///< In percent. A regression has NaN here, which the files show as null.
  double loss = 0;
};

struct Summary {
  Objective objective = Objective::kClassification;
  Score test;
  std::uint64_t parameters = 0;
  std::string kernel;
  std::string codec;
  double seconds = 0;
  std::vector<PeerTotals> peers;
  std::vector<std::string> lost;      ///< The peers of the topology that did not reach the end.
  std::vector<std::string> left_out;  ///< The peers that did not get the averaged model.
};

/// The results of the steps since the last line of the log. Accuracies are in percent.
struct Stretch {
  double steps = 0;
  double losses = 0;
  double accuracies = 0;
  std::optional<Score> test{};
};

struct SavedTensor {
  std::string name;
  std::string dtype;  ///< As safetensors names it.
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

/// Writes a job's lines into the run log.
class RunLog {
 public:
  RunLog(const std::filesystem::path& folder, const std::string& peer) : file_(folder, peer) {
    file_.keep_others_out();
  }

  /// Starts the clock.
  void start(const Job& job, Objective objective, std::int64_t steps, std::int64_t first_step,
             std::size_t samples, const std::vector<std::string>& neighbours, const Stats& stats);
  void step(std::int64_t step, const Stretch& stretch, double rate, std::size_t members,
            const Stats& stats);
  void end(std::int64_t step, const Summary& summary, const Stats& stats);
  void stop(std::int64_t step);
  void error(const std::string& message);

  double seconds() const { return file_.seconds(); }

 private:
  RunLogFile file_;
};

/// Whether the folder has results, written since `start`, of peers that were cut off from this one
/// and are no fewer than those of its `own` summary. This peer must not replace those.
bool has_other_sides_results(const std::filesystem::path& folder,
                             std::filesystem::file_time_type start, const std::string& peer,
                             const Summary& own);

/// Each replaces its file in one step, so several peers may write to one folder.
void write_summary(const std::filesystem::path& folder, const Summary& summary);
void write_model(const std::filesystem::path& folder, std::vector<SavedTensor> tensors,
                 const Job& job, const Dataset& data);

}  // namespace rumor::daemon
