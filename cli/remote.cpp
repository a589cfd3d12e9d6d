// rumor status and rumor stop.

#include <rumor/error.h>

#include <algorithm>
#include <iomanip>
#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/run_folder.h"
#include "core/text.h"
#include "runtime/control.h"

namespace rumor::cli {
namespace {

namespace fs = std::filesystem;

constexpr Seconds kTimeout{5};

struct Row {
  Contact peer;
  Answer answer{};
  bool asked = false;
  bool present = false;  // As the others see it.
  bool finished = false;

  std::string state() const {
    if (!answer.status) return present ? "present" : finished ? "finished" : "absent";
    return !answer.status->started ? "starting" : answer.status->stopping ? "stopping" : "training";
  }
};

// Returns the peers to begin with, and their credentials.
std::pair<std::vector<Row>, Credentials> find_run(const RemoteArguments& arguments) {
  if (arguments.target.empty() == arguments.topology.empty()) {
    throw InvalidArgument("give a peer's address, the folder of a launch, or --topology FILE.");
  }
  Options options = {.tls = arguments.tls};
  fs::path file = arguments.topology;
  if (file.empty() && fs::exists(arguments.target)) file = arguments.target;
  if (file.empty()) {
    if (arguments.target.find(':') == std::string::npos) {
      throw InvalidArgument(
          cat(quote(arguments.target), " is neither a file, a folder nor HOST:PORT."));
    }
    return {{{{"", Address::parse(arguments.target)}}}, find_credentials(options, {}, "")};
  }
  if (fs::is_directory(file)) file /= "topology.yaml";
  const Topology topology = read_topology(file);
  options.token = token_of_launch(file);
  std::vector<Row> rows;
  rows.reserve(topology.names.size());
  for (Rank rank = 0; rank < topology.names.size(); ++rank) {
    rows.push_back({{topology.names[rank], topology.addresses[rank]}});
  }
  return {rows, find_credentials(options, topology, "")};
}

void learn_from(const Row& source, std::vector<Row>& rows) {
  for (const Status::Peer& peer : source.answer.status->peers) {
    auto row = std::ranges::find(rows, peer.name, [](const Row& it) { return it.peer.name; });
    if (row == rows.end()) {
      row = rows.insert(row, {{peer.name, peer.address}});
      // That is loopback on the machine that said so.
      if (peer.address.is_loopback() && !source.peer.address.is_loopback()) {
        row->peer.address.host = source.peer.address.host;
      }
    }
    row->present = row->present || (peer.present && source.answer.status->started);
    row->finished = row->finished || peer.finished;
  }
}

// Asks the known peers, and then those that they know of.
std::vector<Row> ask_all(const RemoteArguments& arguments, const Request& request) {
  auto [rows, credentials] = find_run(arguments);
  for (int wave = 0; wave < 2; ++wave) {
    std::vector<std::size_t> places;
    std::vector<Contact> contacts;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if (rows[i].peer.address.empty() || std::exchange(rows[i].asked, true)) continue;
      places.push_back(i);
      contacts.push_back(rows[i].peer);
    }
    const std::vector<Answer> answers = ask(contacts, request, credentials, kTimeout);
    for (std::size_t i = 0; i < places.size(); ++i) {
      Row& row = rows[places[i]];
      row.answer = answers[i];
      if (!row.answer.status) continue;
      row.peer.name = row.answer.status->name;
      learn_from(Row(row), rows);
    }
  }
  if (std::ranges::none_of(rows, [](const Row& row) { return row.answer.status.has_value(); })) {
    const Row& row = *std::ranges::max_element(
        rows, {}, [](const Row& it) { return std::pair(it.answer.refused, it.asked); });
    throw PeerFailure(
        cat("no peer has answered. At ", row.peer.address.text(), ": ", row.answer.error));
  }
  return rows;
}

void print_rows_as_json(const std::vector<Row>& rows) {
  nlohmann::ordered_json peers = nlohmann::ordered_json::array();
  for (const Row& row : rows) {
    nlohmann::ordered_json& peer = peers.emplace_back(nlohmann::ordered_json{
        {"name", row.peer.name},
        {"address", row.peer.address.empty() ? nlohmann::ordered_json()
                                             : nlohmann::ordered_json(row.peer.address.text())},
        {"state", row.state()}});
    if (const auto& status = row.answer.status) {
      peer.update({{"step", status->progress},
                   {"round", status->round},
                   {"links", status->links},
                   {"waits_for", status->awaited}});
    } else if (row.asked) {
      peer["error"] = row.answer.error;
    }
  }
  std::cout << nlohmann::ordered_json{{"peers", peers}}.dump(
                   -1, ' ', false, nlohmann::ordered_json::error_handler_t::replace)
            << "\n";
}

void print_table(const std::vector<Row>& rows) {
  int width = 0;
  for (const Row& row : rows) width = std::max(width, static_cast<int>(row.peer.name.size()));
  for (const Row& row : rows) {
    std::cout << std::left << std::setw(width) << row.peer.name << "  " << std::setw(8)
              << row.state() << "  ";
    if (const auto& status = row.answer.status) {
      std::cout << "step " << status->progress << "  links "
                << (status->links.empty() ? "none" : join(status->links, " "));
      if (!status->awaited.empty()) std::cout << "  waits for " << join(status->awaited, " ");
    } else {
      std::cout << (row.asked ? cat(row.peer.address.text(), ": ", row.answer.error)
                              : "only dials");
    }
    std::cout << "\n";
  }
}

}  // namespace

int show_status(const RemoteArguments& arguments) {
  (arguments.json ? print_rows_as_json : print_table)(ask_all(arguments, {}));
  return 0;
}

int stop_run(const RemoteArguments& arguments) {
  (arguments.json ? print_rows_as_json : print_table)(ask_all(arguments, {.stop = true}));
  return 0;
}

}  // namespace rumor::cli
