#pragma once

#include <array>
#include <filesystem>
#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "topology/graph.h"

namespace rumor::cli {

/// The last run in a folder, read from its logs and its summary. None of its text is escaped.
struct History {
  enum Measure {
    kLoss,
    kTestLoss,
    kAccuracy,
    kTestAccuracy,
    kDisagreement,
    kMegabytes,  ///< Sent so far, across restarts.
    kWaiting,
    kMembers,
    kMeasures
  };

  struct Moment {
    double seconds = 0;  ///< Since the run began.
    double step = 0;
  };
  struct Sample : Moment {
    std::array<std::optional<double>, kMeasures> values{};
  };
  struct Event : Moment {
    std::string peer;
    std::string text;
  };

  std::vector<std::string> names;
  Graph graph{1, {}};
  std::vector<std::vector<Sample>> samples;  ///< By peer.
  std::vector<Event> events;                 ///< In the order of time.
  std::set<std::string> lost;
  std::map<std::string, std::string> settings;
  bool is_finished = false;
  std::optional<double> test_accuracy;
  std::optional<double> test_loss;
};

/// Throws InvalidArgument if there is no log, or one of a later format. Damaged lines are skipped
/// with a notice.
History read_history(const std::filesystem::path& folder, std::vector<std::string>& notices);

}  // namespace rumor::cli
