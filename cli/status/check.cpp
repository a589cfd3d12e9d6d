// The command `rumor check`.

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/launch/run_folder.h"
#include "cli/status/survey.h"
#include "cli/table.h"
#include "core/util/text.h"
#include "runtime/admin/preflight_responder.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

struct AddressCheck {
  Contact peer;
  std::string result = "unreachable";
  std::string detail{};

  bool is_fine() const { return result == "ok" || result == "dial_only"; }
};

void judge(AddressCheck& check, const Answer& answer, const Topology& ours) {
  if (!answer.status) {
    check = {check.peer, answer.refused ? "refused" : "unreachable", explain(answer)};
    return;
  }
  const Status& status = *answer.status;
  if (topology_in(status).names != ours.names || status.run() != ours.run) {
    check = {check.peer, "differs", "it has other peers, or another run, in its topology"};
    return;
  }
  check = {check.peer, "ok",
           status.is_preflight() ? "rumor check listens"
                                 : cat("a peer is ", PeerReport{check.peer, answer}.state())};
  if (check.peer.address.empty()) check.detail += ", through the relay";
}

// Returns whether asking again could change anything.
bool ask_unreached(std::vector<AddressCheck>& checks, const ClusterSpec& self) {
  std::vector<AddressCheck*> open;
  std::vector<Contact> contacts;
  for (AddressCheck& it : checks) {
    if (it.result != "unreachable") continue;
    open.push_back(&it);
    contacts.push_back(it.peer);
  }
  const std::vector<Answer> answers = ask(contacts, {.topology = true, .asker = self.name},
                                          self.credentials, Seconds(5), is_interrupted);
  for (std::size_t i = 0; i < open.size(); ++i) judge(*open[i], answers[i], self.topology);
  return std::ranges::count(checks, "unreachable", &AddressCheck::result) > 0;
}

void print_checks(const std::vector<AddressCheck>& checks, bool as_json) {
  using Json = nlohmann::ordered_json;
  Json peers = Json::array();
  std::vector<TableRow> rows;
  for (const auto& [peer, result, detail] : checks) {
    const std::string address = peer.address.empty() ? "-" : peer.address.text();
    rows.push_back({peer.name, address, result, detail});
    peers.push_back({{"name", peer.name},
                     {"address", peer.address.empty() ? Json() : Json(address)},
                     {"result", result},
                     {"detail", detail}});
  }
  const Json all = {{"ok", std::ranges::all_of(checks, &AddressCheck::is_fine)}, {"peers", peers}};
  std::cout << (as_json ? all.dump(-1, ' ', false, Json::error_handler_t::replace) + "\n"
                        : align(rows))
            << std::flush;
}

ClusterSpec find_self(const CheckArguments& arguments) {
  std::filesystem::path file = arguments.topology;
  if (std::filesystem::is_directory(file)) file /= "topology.yaml";
  const Options options = {.topology = file,
                           .name = arguments.name,
                           .token = token_of_launch(file),
                           .tls = arguments.tls};
  if (!arguments.name.empty()) return discover(options);
  ClusterSpec outsider{read_topology(file), ""};
  outsider.credentials = find_credentials(options, outsider.topology, "");
  return outsider;
}

}  // namespace

int check_addresses(const CheckArguments& arguments) {
  const ClusterSpec self = find_self(arguments);
  const Topology& topology = self.topology;
  catch_stop_signals();
  std::optional<PreflightResponder> responder;
  if (!self.name.empty() && topology.can_be_called(self.id())) responder.emplace(self);
  std::vector<AddressCheck> checks(topology.names.size());
  for (Rank rank = 0; rank < checks.size(); ++rank) {
    checks[rank].peer = {topology.names[rank], topology.addresses[rank]};
    if (!topology.can_be_called(rank)) checks[rank].result = "dial_only";
    // Behind NAT, a machine may not reach its own address. The others' checks test it.
    if (self.listen && rank == self.id()) checks[rank] = {checks[rank].peer, "ok", "listens here"};
  }

  const double patience = arguments.wait.value_or(self.name.empty() ? 0 : 60);
  const auto end = std::chrono::steady_clock::now() + Seconds(patience);
  const auto has_time = [&] { return std::chrono::steady_clock::now() < end; };
  for (bool first = true; ask_unreached(checks, self) && has_time(); first = false) {
    if (first) std::cerr << "rumor: waiting up to " << patience << " s for all to answer.\n";
    pause_for(Seconds(0.3));
  }
  print_checks(checks, arguments.json);
  if (self.name.empty() && std::ranges::count(checks, "unreachable", &AddressCheck::result) > 0) {
    std::cerr << "rumor: before a job, run this on each machine with --name NAME. It then listens "
                 "in that peer's place.\n";
  }
  while (responder && responder->askers() + 1 < checks.size() && has_time()) {
    pause_for(Seconds(0.05));
  }
  return std::ranges::all_of(checks, &AddressCheck::is_fine) ? 0 : kExitPeerFailure;
}

}  // namespace rumor::cli
