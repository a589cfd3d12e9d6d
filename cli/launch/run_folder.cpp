#include "cli/launch/run_folder.h"

#include <rumor/error.h>

#include <algorithm>
#include <ctime>
#include <fstream>
#include <iomanip>
#include <iostream>

#include "cli/show_topology.h"
#include "core/util/text.h"
#include "runtime/security/token.h"
#include "runtime/util/files.h"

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

bool is_from_a_launch(const fs::path& file) {
  std::string heading;
  return std::getline(std::ifstream(file), heading) && heading == kHeading;
}

}  // namespace

RunFolder::RunFolder(const TopologyArguments& source, const std::string& out)
    : topology_(choose_topology(source)),
      path_(out.empty() ? make_dated_folder() : fs::path(out)),
      token_(environment_variable("RUMOR_TOKEN")) {
  for (const std::string& notice : topology_.notices) std::cerr << "rumor: " << notice << "\n";
  make_folder(path_);
  claim_ = claim(path_);
  if (!claim_) {
    throw InvalidArgument(
        cat("another launch is running in ", path_.string(), ". Pick another --out."));
  }

  auto& addresses = topology_.addresses;
  const auto is_local = [](const Address& it) { return it.empty() || it.is_loopback(); };
  const bool local = !addresses.empty() && std::ranges::all_of(addresses, is_local) &&
                     is_local(topology_.relay.value_or(Address()));
  if (!local && !addresses.empty()) {
    std::cerr << "rumor: " << source.file
              << " names other machines. All its peers run on this one.\n";
  }
  if (!local) {
    ports_.resize(topology_.names.size());
    topology_.listens.clear();
    addresses.resize(ports_.size(), ports_[0].address());
    for (Rank rank = 0; rank < ports_.size(); ++rank) {
      if (!topology_.is_dial_only(rank)) addresses[rank] = ports_[rank].address();
    }
    if (topology_.relay) topology_.relay = relay_port_.emplace().address();
  }

  // Only the files of an earlier launch may be replaced.
  const fs::path token_file = path_ / "token";
  for (const fs::path& file : {topology_file(), token_file}) {
    if (fs::exists(file) && !is_from_a_launch(topology_file())) {
      throw InvalidArgument(
          cat("this run would overwrite your ", file.string(), ". Pick another --out."));
    }
  }
  replace_file(topology_file(), cat(kHeading, "\n", to_yaml(topology_)));
  if (token_.empty()) token_ = random_secret();
  replace_file(token_file, token_ + "\n", 0600);
  credentials_ = find_credentials({.token = token_}, topology_, "");
  if (relay_port_) relay_.emplace(relay_port_->address(), RelayAdmission{credentials_.token});
}

std::string token_of_launch(const fs::path& topology_file) {
  std::string token;
  if (is_from_a_launch(topology_file))
    std::getline(std::ifstream(topology_file.parent_path() / "token"), token);
  return token;
}

}  // namespace rumor::cli
