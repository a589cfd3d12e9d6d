#include "cli/run_folder.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <rumor/error.h>
#include <sys/file.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <ctime>
#include <fstream>
#include <iomanip>
#include <iostream>

#include "cli/show_topology.h"
#include "core/text.h"
#include "runtime/files.h"
#include "runtime/token.h"

namespace rumor::cli {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kHeading = "# Written by rumor launch.";

fs::path make_dated_folder() {
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  make_folder("runs");
  const std::string stem = cat("runs/", std::put_time(&local, "%Y%m%d-%H%M%S"));
  std::string name = stem;
  for (int number = 2; !fs::create_directory(name); ++number) name = cat(stem, "-", number);
  return name;
}

bool is_users_own(const fs::path& file) {
  std::string heading;
  return std::getline(std::ifstream(file), heading) && heading != kHeading;
}

}  // namespace

RunFolder::RunFolder(const TopologyArguments& source, const std::string& out)
    : topology_(choose_topology(source)),
      path_(out.empty() ? make_dated_folder() : fs::path(out)),
      token_(environment_variable("RUMOR_TOKEN")) {
  for (const std::string& notice : topology_.notices) std::cerr << "rumor: " << notice << "\n";
  make_folder(path_);
  lock_ = Descriptor(open(path_.c_str(), O_RDONLY | O_CLOEXEC));
  if (flock(lock_.get(), LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
    throw InvalidArgument(
        cat("another launch is running in ", path_.string(), ". Pick another --out."));
  }

  const auto& addresses = topology_.addresses;
  const bool local = !addresses.empty() && std::ranges::all_of(addresses, &Address::is_loopback);
  if (!local && !addresses.empty()) {
    std::cerr << "rumor: " << source.file
              << " names other machines. All its peers run on this one.\n";
  }
  if (!local) reserve_ports();

  if (!is_users_own(topology_file())) {
    replace_file(topology_file(), cat(kHeading, "\n", to_yaml(topology_)));
  } else if (!local || !fs::equivalent(source.file, topology_file())) {
    throw InvalidArgument(
        cat("this run would overwrite your ", topology_file().string(), ". Pick another --out."));
  }
  if (token_.empty()) token_ = random_secret();
  replace_file(path_ / "token", token_ + "\n", 0600);
}

// A socket that is bound but does not listen keeps the system from giving its port away. With
// SO_REUSEADDR on both sides, the peer can still listen there.
void RunFolder::reserve_ports() {
  topology_.addresses.clear();
  while (topology_.addresses.size() < topology_.names.size()) {
    const int port = ports_.emplace_back(socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0)).get();
    sockaddr_in address{.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    auto* generic = reinterpret_cast<sockaddr*>(&address);
    socklen_t size = sizeof address;
    const int on = 1;
    if (port < 0 || setsockopt(port, SOL_SOCKET, SO_REUSEADDR, &on, sizeof on) != 0 ||
        bind(port, generic, size) != 0 || getsockname(port, generic, &size) != 0) {
      throw Error(cat("cannot find a free port: ", std::strerror(errno), "."));
    }
    topology_.addresses.push_back({"127.0.0.1", ntohs(address.sin_port)});
  }
}

}  // namespace rumor::cli
