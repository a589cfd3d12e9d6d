#include "cli/supervisor.h"

#include <rumor/error.h>

#include <csignal>
#include <thread>

#include "core/text.h"
#include "core/thread_pool.h"
#include "runtime/command.h"

namespace rumor::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
constexpr auto kPollPause = 250ms;
constexpr auto kBriefGrace = 1200ms;
// Together they stay within the time that `catch_stop_signals` allows after SIGTERM.
constexpr auto kHaltGrace = 10s;
constexpr auto kCheckpointGrace = 11s;
constexpr auto kFirstPause = 100ms;
constexpr auto kQuickLife = 60s;
constexpr int kMaxQuickFailures = 5;
constexpr std::string_view kDaemonError = "rumord: error: ";

}  // namespace

Supervisor::Supervisor(const RunFolder& run, Plan plan)
    : run_(run),
      names_(run.topology().names),
      plan_(std::move(plan)),
      children_(names_.size()),
      peers_(names_.size()) {}

std::optional<Supervisor::Failure> Supervisor::run() {
  for (Rank rank = 0; rank < names_.size() && stop_signal() == 0; ++rank) start(rank);
  const auto is_due = [](const Peer& peer) { return peer.restart_at.has_value(); };
  while ((children_.any_running() || std::ranges::any_of(peers_, is_due)) && !ending_ &&
         stop_signal() == 0) {
    watch();
    if (plan_.restart) tend_restarts();
  }
  if (stop_signal() != 0) {
    stop_at_signal();
    throw Interrupted("interrupted.");
  }
  if (failed_.empty()) return std::nullopt;
  // The peer that caused the failure may still be printing why.
  if (!plan_.daemons) wait(3s);
  // One mistake stops every peer with much the same words, so only the first one's are shown.
  const std::string& error = peers_[failed_[0]].error;
  Failure failure = {error.empty() ? list_failures() : error, children_[failed_[0]].exit_status()};
  children_.stop(SIGTERM, kBriefGrace);
  return failure;
}

void Supervisor::start(Rank rank) {
  std::map<std::string, std::string> variables = {
      {"RUMOR_TOPOLOGY", std::filesystem::absolute(run_.topology_file())},
      {"RUMOR_PEER", names_[rank]},
      {"RUMOR_TOKEN", run_.token()},
      {"RUMOR_JOIN", ""}};
  // libtorch, BLAS and Rumor's kernels would each take every core, in every peer.
  if (environment_variable("OMP_NUM_THREADS").empty()) {
    variables["OMP_NUM_THREADS"] = cat(std::max<std::size_t>(available_cores() / names_.size(), 1));
  }
  Peer& peer = peers_[rank];
  children_.start(rank, peer.restarted ? plan_.command : plan_.first_command, variables,
                  plan_.daemons);
  peer.started = Clock::now();
  peer.error.clear();
  std::erase(failed_, rank);
}

void Supervisor::watch() {
  std::this_thread::sleep_for(kTick);
  const std::vector<Rank> ended = children_.reap();
  read_output();
  started_ = plan_.tick() || started_;
  for (const Rank rank : ended) succeeded_ = succeeded_ || !children_[rank].failed();
  for (const Rank rank : ended) {
    if (children_[rank].failed() && !peers_[rank].dismissed) on_failure(rank);
  }
}

void Supervisor::read_output() {
  for (const auto& [rank, line] : children_.take_lines()) {
    std::string& error = peers_[rank].error;
    if (!error.empty()) {
      error += "\n" + line;
    } else if (line.starts_with(kDaemonError)) {
      error = line.substr(kDaemonError.size());
    } else if (stop_signal() == 0 || !line.starts_with("rumord: ")) {
      plan_.say(line);
    }
  }
}

void Supervisor::on_failure(Rank rank) {
  failed_.push_back(rank);
  ending_ = ending_ || !has_started();
  if (ending_) return;
  Peer& peer = peers_[rank];
  const Children::Child& child = children_[rank];
  const bool own_fault =
      child.exit_status() != 128 + SIGKILL && child.exit_status() != 128 + SIGTERM;
  peer.quick_failures =
      own_fault && Clock::now() < peer.started + kQuickLife ? peer.quick_failures + 1 : 0;
  const bool hopeless =
      peer.quick_failures > kMaxQuickFailures || child.exit_status() == kExitBadInput;
  const bool again = plan_.restart && !hopeless && !succeeded_;
  if (again) peer.restart_at = Clock::now() + kFirstPause * (1 << peer.quick_failures);
  if (!again && !children_.any_running()) return;
  plan_.say(cat("rumor: peer ", quote(names_[rank]), " ", child.ending(),
                again ? ", and starts again" : ", and the others go on",
                peer.error.empty() ? "." : ": ", peer.error));
}

// Once a peer has succeeded the run is ending, and a restarted one may find nobody to join.
void Supervisor::tend_restarts() {
  bool only_restarts = true;
  for (Rank rank = 0; rank < peers_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (peer.restart_at && (succeeded_ || Clock::now() >= *peer.restart_at)) {
      peer.restart_at.reset();
      peer.restarted = true;
      if (!succeeded_) start(rank);
    }
    only_restarts = only_restarts && (peer.restarted || !children_[rank].running());
  }
  if (Clock::now() < next_poll_) return;
  has_started();
  if (succeeded_ && only_restarts) {
    const auto statuses = ask_running({});
    const bool in_vain =
        std::ranges::none_of(statuses, [](const auto& it) { return it && it->started; });
    for (Rank rank = 0; rank < peers_.size() && in_vain; ++rank) {
      if (statuses[rank] && !std::exchange(peers_[rank].dismissed, true))
        children_.signal(rank, SIGKILL);
    }
  }
  next_poll_ = Clock::now() + kPollPause;
}

void Supervisor::wait(std::chrono::milliseconds time) {
  ending_ = true;
  for (const auto end = Clock::now() + time; children_.any_running() && Clock::now() < end;)
    watch();
}

// Daemons that are asked first all stop after the same round, and so can go on bit for bit.
void Supervisor::stop_at_signal() {
  if (stop_signal() != SIGTERM) return children_.stop(stop_signal(), kBriefGrace);
  const auto is_up = [](const auto& it) { return it && it->started; };
  if (plan_.daemons && std::ranges::any_of(ask_running({.stop = true}), is_up)) wait(kHaltGrace);
  for (Rank rank = 0; rank < peers_.size(); ++rank) children_.signal(rank, SIGTERM);
  wait(kCheckpointGrace);
}

std::vector<std::optional<Status>> Supervisor::ask_running(const Request& request) {
  std::vector<Rank> ranks;
  std::vector<Contact> contacts;
  for (Rank rank = 0; rank < names_.size(); ++rank) {
    if (!children_[rank].running() || run_.topology().is_dial_only(rank)) continue;
    ranks.push_back(rank);
    contacts.push_back({names_[rank], run_.topology().addresses[rank]});
  }
  std::vector<std::optional<Status>> statuses(names_.size());
  if (ranks.empty()) return statuses;
  std::vector<Answer> answers = ask(contacts, request, run_.credentials(), 2s);
  for (std::size_t i = 0; i < ranks.size(); ++i) statuses[ranks[i]] = std::move(answers[i].status);
  return statuses;
}

bool Supervisor::has_started() {
  const auto is_up = [](const auto& it) { return it && it->started; };
  started_ = started_ || std::ranges::any_of(ask_running({}), is_up);
  return started_;
}

// Names all that have failed so far. A peer that causes a failure is often not the first to exit.
std::string Supervisor::list_failures() const {
  std::map<std::string, std::vector<std::string>> by_ending;
  for (Rank rank = 0; rank < names_.size(); ++rank) {
    if (std::ranges::count(failed_, rank) > 0)
      by_ending[children_[rank].ending()].push_back(quote(names_[rank]));
  }
  std::vector<std::string> sentences;
  sentences.reserve(by_ending.size());
  for (const auto& [ending, who] : by_ending) {
    sentences.push_back(cat(who.size() == 1 ? "peer " : "peers ", join(who), " ", ending));
  }
  return join(sentences, "; ") + ".";
}

}  // namespace rumor::cli
