#include "cli/status/survey.h"

#include <rumor/error.h>

#include <algorithm>
#include <thread>

#include "cli/launch/run_folder.h"
#include "core/util/text.h"
#include "runtime/grpc/wire.h"
#include "runtime/relay/relay_client.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

constexpr const char* kNothingListens = "connection refused: the host is up, but nothing listens";

}  // namespace

std::string PeerReport::state() const {
  if (!answer.status) return present ? "present" : finished ? "finished" : "absent";
  return !answer.status->started()   ? "starting"
         : answer.status->stopping() ? "stopping"
                                     : "training";
}

std::string PeerReport::failure() const {
  return peer.address.empty() ? explain(answer) : cat(peer.address.text(), ": ", explain(answer));
}

Survey::Survey(const RemoteArguments& arguments) {
  namespace fs = std::filesystem;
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
    reports_ = {{{"", Address::parse(arguments.target)}}};
    credentials_ = find_credentials(options, {}, "");
    return;
  }
  if (fs::is_directory(file)) file /= "topology.yaml";
  const Topology topology = read_topology(file);
  options.token = token_of_launch(file);
  for (Rank rank = 0; rank < topology.names.size(); ++rank) {
    reports_.push_back({{topology.names[rank], topology.addresses[rank]}});
  }
  credentials_ = find_credentials(options, topology, "");
  knows_topology_ = true;
}

const std::vector<PeerReport>& Survey::take(AdminRequest request) {
  for (PeerReport& it : reports_)
    it = {.peer = it.peer, .finished = it.finished, .steps = it.steps};
  for (int pass = 0; pass < 2; ++pass) {
    request.topology = !knows_topology_;
    ask_unasked(request);
  }
  for (PeerReport& it : reports_) {
    if (it.answer.status) it.steps = it.answer.status->steps();
  }
  // A proxied status has no member list.
  const auto answered = std::ranges::find_if(reports_, [](const PeerReport& it) {
    return it.answer.status && !it.answer.status->peers().empty();
  });
  if (answered == reports_.end()) {
    const PeerReport& it = *std::ranges::max_element(
        reports_, {}, [](const PeerReport& it) { return std::pair(it.answer.refused, it.asked); });
    throw PeerFailure(
        cat("no peer has answered", it.peer.address.empty() ? ": " : ". At ", it.failure()));
  }
  std::map<std::string, std::size_t> places;
  for (const Status::Peer& peer : answered->answer.status->peers()) {
    places.emplace(peer.name(), places.size());
  }
  std::ranges::stable_sort(reports_, {}, [&](const PeerReport& it) {
    return places.contains(it.peer.name) ? places[it.peer.name] : SIZE_MAX;
  });
  return reports_;
}

bool Survey::was_refused() const {
  return std::ranges::any_of(reports_, [](const PeerReport& it) { return it.answer.refused; });
}

bool Survey::has_run_ended() const {
  return std::ranges::all_of(reports_, [](const PeerReport& it) {
    return !it.steps || !it.asked || it.finished || it.answer.refused ||
           (it.peer.address.empty() ? it.answer.error.ends_with(kHasLeftRelay)
                                    : explain(it.answer) == kNothingListens);
  });
}

void Survey::ask_unasked(const AdminRequest& request) {
  std::vector<std::size_t> places;
  std::vector<Contact> contacts;
  for (std::size_t i = 0; i < reports_.size(); ++i) {
    if (reports_[i].peer.address.empty() && !credentials_.relay) continue;
    if (std::exchange(reports_[i].asked, true)) continue;
    places.push_back(i);
    contacts.push_back(reports_[i].peer);
  }
  const auto answers = ask(contacts, request, credentials_, Seconds(5), is_interrupted);
  for (std::size_t i = 0; i < places.size(); ++i) {
    PeerReport& it = reports_[places[i]];
    if (answers[i].status || !it.answer.status) it.answer = answers[i];
    if (!answers[i].status) continue;
    it.peer.name = it.answer.status->name();
    learn_from(PeerReport(it));
  }
}

void Survey::learn_from(const PeerReport& source) {
  const auto find = [this](const std::string& name) {
    return std::ranges::find(reports_, name, [](const PeerReport& it) { return it.peer.name; });
  };
  if (!std::exchange(knows_topology_, true)) {
    credentials_.relay = relay_route(topology_in(*source.answer.status));
    if (auto& relay = credentials_.relay)
      relay->address = as_seen_from(source.peer.address, relay->address);
  }
  for (const Status::Peer& peer : source.answer.status->peers()) {
    auto it = find(peer.name());
    if (it == reports_.end()) {
      const Address address = as_seen_from(source.peer.address, read_address(peer.address()));
      it = reports_.insert(it, {{peer.name(), address}});
    }
    it->present = it->present || (peer.present() && source.answer.status->started());
    it->finished = it->finished || peer.finished();
  }
  for (const Status& proxied_status : source.answer.proxied) {
    const auto it = find(proxied_status.name());
    if (it != reports_.end() && it->peer.address.empty() && !it->answer.status)
      it->answer.status = proxied_status;
  }
}

// gRPC passes on the system's error text, and gives no error code.
std::string explain(const Answer& answer) {
  const std::string text = lowercase(answer.error);
  const auto has = [&](const char* words) { return text.find(words) != std::string::npos; };
  if (answer.refused || has("the relay")) return answer.error;
  if (has("connection refused")) return kNothingListens;
  if (has("parsing http/2"))
    return "what listens is not a peer. If it is the relay, give the topology file";
  if (has("resol")) return "the host name does not resolve";
  if (has("unreachable") || has("no route")) return "no route to the host";
  if (has("silent")) return "no answer: the host is down or frozen, or a firewall drops packets";
  return answer.error;
}

bool is_interrupted() { return stop_signal() != 0; }

void pause_for(Seconds pause) {
  const auto end = std::chrono::steady_clock::now() + pause;
  while (std::chrono::steady_clock::now() < end) {
    if (is_interrupted()) throw Interrupted("interrupted.");
    std::this_thread::sleep_for(std::chrono::milliseconds(20));
  }
}

}  // namespace rumor::cli
