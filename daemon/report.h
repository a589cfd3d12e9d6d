#pragma once

#include <functional>
#include <string>
#include <vector>

#include "daemon/models/models.h"
#include "daemon/results.h"

namespace rumor::daemon {

/// Tests a model on one share of the test samples. `between` runs between batches.
Score test_share(Model& model, const Dataset& data, std::size_t share, std::size_t shares,
                 const std::function<void()>& between);

/// Throws InvalidArgument if `Report::write` could not store the model.
void check_can_save(Model& model);

/// The end of a run: the averaged model and how well it does.
class Report {
 public:
  /// Create this after the last average. It closes `gossip`. Each member tests a share of the
  /// samples, or all of them if the members change meanwhile. `between` runs between batches.
  Report(Model& model, const Dataset& data, Gossip& gossip, const std::vector<std::string>& names,
         const std::function<void()>& between);

  void write(const std::filesystem::path& folder, const Job& job, const Dataset& data) const;

  Summary summary;

 private:
  // A copy on the host, because the model keeps gossiping while it waits for the others.
  Gossip::NamedTensors state_;
};

}  // namespace rumor::daemon
