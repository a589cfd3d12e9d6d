#include "tests/support/local_run.h"

#include <thread>

#include "runtime/security/token.h"
#include "runtime/util/files.h"

namespace rumor::test {

TempFolder::TempFolder()
    : path_(std::filesystem::temp_directory_path() / ("rumor-" + random_secret().substr(0, 12))) {
  make_folder(path_);
}

TempFolder::~TempFolder() { std::filesystem::remove_all(path_); }

std::string TempFolder::write(const std::string& name, const std::string& text) const {
  replace_file(path_ / name, text);
  return path_ / name;
}

LocalRun::LocalRun(std::size_t size, const std::string& graph)
    : topology_(make_topology(graph, size, "test")), ports_(size) {
  for (const PortReservation& port : ports_) topology_.addresses.push_back(port.address());
  file_ = folder_.write("topology.yaml", to_yaml(topology_));
}

Options LocalRun::options(Rank rank, Options base) const {
  if (rank < topology_.names.size()) {
    base.topology = file_;
    base.name = topology_.names[rank];
  } else {
    base.join = topology_.addresses[0].text();
    base.name = "newcomer" + std::to_string(rank);
  }
  if (base.token.empty()) base.token = "a token for tests";
  return base;
}

std::vector<std::string> LocalRun::run(std::size_t size, const std::function<void(Rank)>& body) {
  std::vector<std::string> errors(size);
  std::vector<std::jthread> threads;
  threads.reserve(errors.size());
  for (Rank rank = 0; rank < errors.size(); ++rank) {
    threads.emplace_back([&, rank] {
      try {
        body(rank);
      } catch (const std::exception& error) {
        errors[rank] = error.what();
      }
    });
  }
  threads.clear();
  return errors;
}

}  // namespace rumor::test
