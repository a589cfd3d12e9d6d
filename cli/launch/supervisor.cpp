#include "cli/launch/supervisor.h"

#include <rumor/error.h>

#include <csignal>
#include <thread>

#include "core/util/text.h"
#include "core/util/thread_pool.h"
#include "runtime/util/command.h"

namespace rumor::cli {
namespace {

using namespace std::chrono_literals;

constexpr auto kTick = 50ms;
constexpr auto kPollPause = 250ms;
constexpr auto kBriefGrace = 1200ms;
// These add up to less than the time that `catch_stop_signals` allows after SIGTERM.
constexpr auto kHaltGrace = 10s;
constexpr auto kCheckpointGrace = 11s;
constexpr auto kFirstPause = 100ms;
constexpr auto kQuickLife = 60s;
constexpr auto kStuckGrace = 10s;
constexpr int kMaxQuickFailures = 5;
constexpr std::string_view kDaemonError = "rumord: error: ";

bool is_up(const Answer& answer) { return answer.status && answer.status->started(); }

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
    restart_those_due();
    poll();
  }
  if (stop_signal() != 0) {
    stop_at_signal();
    say_other_errors();
    throw Interrupted("interrupted.");
  }
  if (failed_.empty()) return std::nullopt;
  // The peer that caused the failure may still be printing why.
  if (!plan_.daemons) wait(3s);
  // One mistake makes every peer fail with nearly the same message, so only the first peer's is
  // shown.
  const Peer& first = peers_[failed_[0]];
  if (!succeeded_) said_.insert(first.error);
  Failure failure = {first.error.empty() ? list_failures() : first.error, first.status};
  if (first.error.empty() && !succeeded_) say_other_errors();
  children_.stop(SIGTERM, kBriefGrace);
  return failure;
}

bool Supervisor::say_other_errors() {
  const std::size_t before = said_.size();
  for (const Rank rank : failed_) {
    const std::string& error = peers_[rank].error;
    if (error.empty() || !said_.insert(error).second) continue;
    plan_.say(cat("rumor: peer ", quote(names_[rank]), " failed: ", error));
  }
  return said_.size() > before;
}

void Supervisor::start(Rank rank) {
  std::map<std::string, std::string> variables = {
      {"RUMOR_TOPOLOGY", std::filesystem::absolute(run_.topology_file())},
      {"RUMOR_PEER", names_[rank]},
      {"RUMOR_TOKEN", run_.token()},
      {"RUMOR_JOIN", ""},
      // RANK and WORLD_SIZE would make training frameworks start DDP.
      {"LOCAL_RANK", cat(rank)},
      {"LOCAL_WORLD_SIZE", cat(names_.size())}};
  if (environment_variable("RUMOR_LOG_DIR").empty())
    variables["RUMOR_LOG_DIR"] = std::filesystem::absolute(run_.path());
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
  Peer& peer = peers_[rank];
  const Children::Child& child = children_[rank];
  peer.ending = child.ending();
  peer.status = child.exit_status();
  ending_ = ending_ || !has_started();
  if (ending_) return;
  // Being killed does not count against a peer, unless the run makes no progress meanwhile.
  const bool killed = peer.status == 128 + SIGKILL || peer.status == 128 + SIGTERM;
  const bool own_fault = !killed || !was_outlived(rank);
  peer.quick_failures =
      own_fault && Clock::now() < peer.started + kQuickLife ? peer.quick_failures + 1 : 0;
  const bool hopeless =
      peer.quick_failures > kMaxQuickFailures || child.exit_status() == kExitBadInput;
  const bool again = plan_.restart && !hopeless && !succeeded_;
  if (again) peer.restart_at = Clock::now() + kFirstPause * (1 << peer.quick_failures);
  if (!again && !children_.any_running()) return;
  said_.insert(peer.error);
  plan_.say(cat("rumor: peer ", quote(names_[rank]), " ", child.ending(),
                again ? ", and starts again" : ", and the others go on",
                peer.error.empty() ? "." : ": ", peer.error));
}

bool Supervisor::was_outlived(Rank rank) const {
  for (Rank other = 0; other < peers_.size(); ++other) {
    const bool older = !peers_[other].restarted || peers_[other].started < peers_[rank].started;
    if (children_[other].running() && older) return true;
  }
  return false;
}

// Peers stop answering once they have closed their gossip, so this must see the start while the run
// lasts.
void Supervisor::poll() {
  if (Clock::now() < next_poll_ || ending_) return;
  if (!plan_.daemons) has_started(1);
  if (succeeded_ && plan_.restart) dismiss_if_too_late();
  dismiss_if_stuck();
  next_poll_ = Clock::now() + kPollPause;
}

void Supervisor::restart_those_due() {
  for (Rank rank = 0; rank < peers_.size(); ++rank) {
    Peer& peer = peers_[rank];
    if (!peer.restart_at || (!succeeded_ && Clock::now() < *peer.restart_at)) continue;
    peer.restart_at.reset();
    peer.restarted = true;
    if (!succeeded_) start(rank);
  }
}

// Once a peer has succeeded the run is ending, and a restarted one may find nobody to join.
void Supervisor::dismiss_if_too_late() {
  for (Rank rank = 0; rank < peers_.size(); ++rank) {
    if (children_[rank].running() && !peers_[rank].restarted) return;
  }
  const std::vector<Answer> answers = ask_running({});
  if (std::ranges::any_of(answers, is_up)) return;
  for (Rank rank = 0; rank < peers_.size(); ++rank) {
    if (!answers[rank].status || std::exchange(peers_[rank].dismissed, true)) continue;
    children_.signal(rank, SIGKILL);
    failed_.push_back(rank);
  }
}

// A peer that has closed its gossip refuses the call, and may work on for as long as it likes.
void Supervisor::dismiss_if_stuck() {
  if (!succeeded_) last_alive_ = Clock::now();
  if (Clock::now() < last_alive_ + kStuckGrace / 2) return;
  const std::vector<Answer> answers = ask_running({});
  std::vector<Rank> stuck;
  for (Rank rank = 0; rank < peers_.size(); ++rank) {
    if (!children_[rank].running() || peers_[rank].dismissed) continue;
    const Answer& answer = answers[rank];
    if (!children_.is_stopped(rank) && !answer.silent &&
        !(answer.status && answer.status->is_aside())) {
      last_alive_ = Clock::now();
      return;
    }
    stuck.push_back(rank);
  }
  if (Clock::now() < last_alive_ + kStuckGrace) return;
  for (const Rank rank : stuck) {
    plan_.say(cat("rumor: peer ", quote(names_[rank]),
                  " is frozen or hung, and the others have finished. It is killed."));
    children_.signal(rank, SIGKILL);
    peers_[rank].dismissed = true;
    peers_[rank].ending = "froze or hung";
    peers_[rank].status = 128 + SIGKILL;
    failed_.push_back(rank);
  }
}

void Supervisor::wait(std::chrono::milliseconds time) {
  ending_ = true;
  for (const auto end = Clock::now() + time; children_.any_running() && Clock::now() < end;)
    watch();
}

// Ask the daemons to stop first. They then all stop after the same round, and can resume bit for
// bit.
void Supervisor::stop_at_signal() {
  if (stop_signal() != SIGTERM) return children_.stop(stop_signal(), kBriefGrace);
  if (plan_.daemons && std::ranges::any_of(ask_running({.stop = true}), is_up)) wait(kHaltGrace);
  for (Rank rank = 0; rank < peers_.size(); ++rank) children_.signal(rank, SIGTERM);
  wait(kCheckpointGrace);
}

std::vector<Answer> Supervisor::ask_running(const AdminRequest& request, std::size_t most) {
  std::vector<Rank> ranks;
  std::vector<Contact> contacts;
  for (Rank rank = 0; rank < names_.size() && ranks.size() < most; ++rank) {
    if (!children_[rank].running() || !run_.topology().can_be_called(rank)) continue;
    ranks.push_back(rank);
    contacts.push_back({names_[rank], run_.topology().addresses[rank]});
  }
  std::vector<Answer> by_rank(names_.size());
  if (ranks.empty()) return by_rank;
  const auto interrupted = [] { return stop_signal() != 0 && stop_signal() != SIGTERM; };
  std::vector<Answer> answers = ask(contacts, request, run_.credentials(), 2s, interrupted);
  for (std::size_t i = 0; i < ranks.size(); ++i) by_rank[ranks[i]] = std::move(answers[i]);
  return by_rank;
}

bool Supervisor::has_started(std::size_t peers_to_ask) {
  started_ = started_ || std::ranges::any_of(ask_running({}, peers_to_ask), is_up);
  return started_;
}

// Names all that have failed so far. A peer that causes a failure is often not the first to exit.
std::string Supervisor::list_failures() const {
  std::map<std::string, std::vector<std::string>> by_ending;
  for (Rank rank = 0; rank < names_.size(); ++rank) {
    if (std::ranges::count(failed_, rank) > 0)
      by_ending[peers_[rank].ending].push_back(quote(names_[rank]));
  }
  std::vector<std::string> sentences;
  sentences.reserve(by_ending.size());
  for (const auto& [ending, who] : by_ending) {
    sentences.push_back(cat(who.size() == 1 ? "peer " : "peers ", join(who), " ", ending));
  }
  return join(sentences, "; ") + ".";
}

}  // namespace rumor::cli
