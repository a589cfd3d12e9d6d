#pragma once

#include <rumor/stats.h>

#include <chrono>
#include <cstdint>
#include <filesystem>
#include <fstream>
#include <span>
#include <string>
#include <vector>

#include "daemon/data/dataset.h"
#include "runtime/descriptor.h"

// The files that a run leaves. docs/results.md describes them.
namespace rumor::daemon {

inline constexpr int kResultsFormat = 1;

struct PeerTotals {
  std::string name;
  std::uint64_t steps = 0;
  std::uint64_t neighbours = 0;
  std::uint64_t bytes_sent = 0;
  std::uint64_t rollbacks = 0;
};

struct Summary {
  double test_accuracy = 0;  ///< Percent.
  double test_loss = 0;
  std::uint64_t parameters = 0;
  std::string kernel;
  std::string codec;
  double seconds = 0;
  std::vector<PeerTotals> peers;
};

struct SavedTensor {
  std::string name;
  std::string dtype;  ///< As safetensors names it.
  std::vector<std::int64_t> shape;
  std::span<const std::byte> bytes;
};

/// One peer's JSON Lines log. It appends, so an earlier run's lines stay.
class RunLog {
 public:
  RunLog(const std::filesystem::path& folder, const std::string& peer);

  /// Starts the clock.
  void start(const Job& job, std::int64_t steps, std::size_t samples,
             const std::vector<std::string>& neighbours, const Stats& stats);
  void step(double loss, double rate, const Stats& stats);
  void end(const Summary& summary, const Stats& stats);
  /// Never throws: the run's own error matters more.
  void error(const std::string& message);

  double seconds() const;

 private:
  void write(const std::string& line);

  std::filesystem::path path_;
  std::string peer_;
  std::ofstream file_;
  std::optional<Descriptor> claim_;
  std::chrono::steady_clock::time_point start_ = std::chrono::steady_clock::now();
};

/// Each replaces its file in one step, so several peers may write to one folder.
void write_summary(const std::filesystem::path& folder, const Summary& summary);
void write_model(const std::filesystem::path& folder, std::vector<SavedTensor> tensors,
                 const Job& job, const Dataset& data);

}  // namespace rumor::daemon
