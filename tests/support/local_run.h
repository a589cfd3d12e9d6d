#pragma once

#include <rumor/options.h>

#include <filesystem>
#include <functional>
#include <string>
#include <vector>

#include "runtime/discovery/ports.h"
#include "topology/topology.h"

namespace rumor::test {

/// A folder that is removed at the end.
class TempFolder {
 public:
  TempFolder();
  ~TempFolder();

  /// Returns the file's path.
  std::string write(const std::string& name, const std::string& text) const;
  const std::filesystem::path& path() const { return path_; }

 private:
  std::filesystem::path path_;
};

/// A topology file on free loopback ports, for peers on threads of this process.
class LocalRun {
 public:
  explicit LocalRun(std::size_t size, const std::string& graph = "ring");

  const Topology& topology() const { return topology_; }
  /// `base`, with the file, the name and a token filled in. A rank beyond the topology is a
  /// newcomer, which joins through rank 0.
  Options options(Rank rank, Options base = {}) const;

  /// Runs `body` for each rank, all at once. Returns each one's error message, or "".
  std::vector<std::string> run(const std::function<void(Rank)>& body) const {
    return run(topology_.names.size(), body);
  }
  /// The same for `size` ranks, which may include newcomers.
  static std::vector<std::string> run(std::size_t size, const std::function<void(Rank)>& body);

 private:
  TempFolder folder_;
  Topology topology_;
  std::vector<PortReservation> ports_;
  std::string file_;
};

}  // namespace rumor::test
