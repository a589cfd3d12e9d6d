#include "algorithms/membership/membership.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

using Level = Notice::Level;
using State = Member::State;

// Two records that cross in flight can make the list look settled while it lacks peers, until their
// owners hear of each other and search. So a peer acts on a list only after it has stood for this
// fraction of the timeout.
constexpr double kSettleShare = 0.2;
constexpr double kLongestSettle = 2;
constexpr double kBriefSettle = 0.3;
constexpr double kTimeoutsBetweenAllocations = 3;

std::string reason_of(const Member& record) { return printable(record.reason, kMaxReasonBytes); }

}  // namespace

Membership::Membership(const Topology& topology, Member self, const ValidatedOptions& options)
    : member_list_(topology, std::move(self), options.registry_entry.has_one_partner),
      repair_(member_list_, options.failure_timeout),
      barrier_(member_list_, repair_, options),
      quorum_(member_list_, options),
      timeout_(options.failure_timeout),
      min_peers_(options.min_peers),
      disturbed_(member_list_.self().contact.has_value() || quorum_.is_used()),
      reported_(member_list_.ids()) {
  member_list_.self().uses_quorum = quorum_.is_used();
}

// After a link has closed, the start goes on if every absent peer is one that has yet to arrive.
// But peers that set `start_peers` do not wait for those, and this peer must not hold them up.
bool Membership::can_all_still_start() const {
  if (!stranded_ || !member_list_.is_settled() || member_list_.self().contact) return false;
  const auto uses_quorum = [this](Rank id) { return member_list_.record(id)->uses_quorum; };
  for (Rank id = 0; id < member_list_.topology().names.size(); ++id) {
    if (member_list_.is_present(id)) continue;
    const auto is_to_it = [id](const auto& loss) { return loss.first == id; };
    if (member_list_.record(id) != nullptr || std::ranges::any_of(early_losses_, is_to_it))
      return false;
  }
  return member_list_.absent().empty() || std::ranges::none_of(member_list_.present(), uses_quorum);
}

bool Membership::must_report_failure() const {
  return has_left() && node_state_.run == 0 && !has_passed_barrier() && !quorum_.is_used();
}

Hello Membership::hello() const {
  return {member_list_.self().name, member_list_.self().instance, node_state_.run, is_fresh()};
}

std::optional<std::string> Membership::objection(Rank id, const Hello& hello, bool dialed) const {
  if (id == member_list_.self().id) return "both ends have the same name";
  if (has_left()) {
    if (must_report_failure() && barrier_.expects(id)) return std::nullopt;
    return "the run is ending";
  }
  if (node_state_.halting) return "the run is stopping";
  if (is_aside_) return "the program at one end has stopped making calls";
  if (now() < link_limit_ends_ && links_.size() >= link_limit_ && !links_.contains(id))
    return "one end has no memory for another link";
  if (auto reason = hello.run == 0 ? objection_to_joiner(id) : std::nullopt) return reason;
  if (repair_.is_banned(id)) return "one end has broken the protocol too often";
  if (node_state_.run != 0 && hello.run != 0 && hello.run != node_state_.run) {
    return "the two ends are in different runs";
  }
  const bool newcomer = id >= member_list_.topology().names.size() && hello.run == 0;
  if (!hello.fresh && !(newcomer && is_fresh())) return std::nullopt;
  if (is_fresh()) {
    if (barrier_.expects(id) && dialed == repair_.is_dialer_for(id)) return std::nullopt;
    return "the run has not started";
  }
  // A program may close its peer and start another, while its neighbours have yet to close theirs.
  const bool next_run =
      member_list_.has_finished(id)
          ? !awake_ || (finish_times_.contains(id) &&
                        ((member_list_.record(id)->instance ^ hello.instance) & kProcessBits) == 0)
          : node_state_.run != 0 && member_list_.is_present(id);
  if (next_run) return "the run still counts an earlier peer of that name";
  return std::nullopt;
}

// Each arrival and each loss restarts a collective. So a peer that keeps crashing could hold one up
// for ever.
std::optional<std::string> Membership::objection_to_joiner(Rank id) const {
  if (node_state_.is_averaging) return "the run is in the middle of an average";
  if (admitted_.contains(id)) return "that peer has already restarted this collective once";
  return std::nullopt;
}

void Membership::wake(Actions& actions) {
  awake_ = true;
  admitted_.clear();
  std::erase_if(finish_times_, [&](const auto& entry) {
    const auto& [id, time] = entry;
    if (repair_.now() < time + timeout_) return false;
    if (member_list_.has_finished(id))
      actions.inform(
          cat("going on without ", quote(member_list_.name(id)), ", which has finished"));
    return true;
  });
}

void Membership::step_aside(double seconds, Actions& actions, Outbox& outbox) {
  Member& self = member_list_.self();
  self.reason = cat("peer ", quote(self.name), " made no call for ", seconds,
                    " s, which is the step_timeout.");
  actions.warn(cat(self.reason, " The others go on, and it rejoins them at its next call."));
  is_aside_ = true;
  disturb();
  on_list_changed();
  member_list_.announce(links_, std::exchange(opened_, std::nullopt), outbox);
}

void Membership::come_back() {
  if (std::exchange(is_aside_, false)) member_list_.self().reason.clear();
}

void Membership::limit_links() {
  link_limit_ = links_.size();
  link_limit_ends_ = now() + kTimeoutsBetweenAllocations * timeout_;
}

void Membership::on_open(Rank id, const Hello& hello) {
  if (hello.run == 0 && node_state_.in_collective) admitted_.insert(id);
  disturbed_ = disturbed_ || !hello.fresh || !barrier_.expects(id);
  saw_run_ = saw_run_ || hello.run != 0;
  links_.insert(id);
  unheard_.insert(id);
  opened_ = id;
  changed_ = true;
  repair_.on_open(id);
  barrier_.on_open(id);
  quorum_.on_open(id);
}

void Membership::on_unopened(Rank id, const LinkEnd& end, Actions& actions) {
  if (end.kind != LinkEnd::Kind::kStranger)
    repair_.on_failed_dial(id, end.kind == LinkEnd::Kind::kDeclined);
  const bool refused = end.kind == LinkEnd::Kind::kRefused || end.kind == LinkEnd::Kind::kStranger;
  const bool explains_itself =
      is_fresh() && (end.kind == LinkEnd::Kind::kRefused || barrier_.expects(id));
  barrier_.on_unopened(id, end);
  if (end.kind == LinkEnd::Kind::kRefused) quorum_.on_refusal(id, end.text, now());
  if (refused && std::exchange(last_refusal_, end.text) != end.text && !explains_itself &&
      !has_left()) {
    actions.warn(cat("refused a link: ", end.text));
  }
}

void Membership::on_close(Rank id, const std::optional<LinkEnd>& end, Actions& actions) {
  links_.erase(id);
  unheard_.erase(id);
  disturbed_ = changed_ = true;
  // Messages that were in flight are lost. So collectives must restart, even if the link is back at
  // once.
  member_list_.renew();
  repair_.on_close(id, end && end->kind == LinkEnd::Kind::kSilent);
  if (!end || member_list_.has_left(id)) return;
  const std::string loss = cat("lost the link to ", member_list_.describe(id), ": ", end->text);
  const bool routine = end->kind == LinkEnd::Kind::kDeclined || node_state_.halting;
  actions.notices.push_back({routine ? Level::kDebug : Level::kWarning, loss + "."});
  if (!routine && node_state_.run == 0 && early_losses_.size() < kMaxPeers)
    early_losses_.emplace_back(id, loss);
}

void Membership::receive(Rank from, const Members& members) {
  for (const Member& record : members.records) {
    if (record.state == State::kFinished && !member_list_.has_finished(record.id)) {
      awake_ = false;
      finish_times_[record.id] = repair_.now();
    }
    saw_run_ = saw_run_ || record.state == State::kTraining || record.state == State::kFinished;
  }
  unheard_.erase(from);
  if (member_list_.merge(from, members)) disturbed_ = changed_ = true;
}

bool Membership::record_violation(const Violation& violation, Actions& actions) {
  ++violations_;
  const bool banned = repair_.record_violation(violation.neighbour);
  actions.warn(cat(member_list_.describe(violation.neighbour), " ", violation.what,
                   banned ? ". It keeps doing so, and is banned for a while."
                          : ". The link restarts from a snapshot."));
  return banned;
}

std::optional<std::string> Membership::update(const NodeState& node_state, Actions& actions,
                                              Outbox& outbox) {
  if (has_left()) {
    announce_leave(actions);
    if (must_report_failure()) barrier_.reach(actions);
    return std::nullopt;
  }
  const bool has_started = node_state_.run != node_state.run;
  node_state_ = node_state;
  if (!disturbed_) {
    opened_.reset();
    if (!is_fresh()) return std::nullopt;
    barrier_.reach(actions);
    return barrier_.watch(actions);
  }
  if (std::exchange(changed_, false) || has_started) on_list_changed();
  if (has_started) reported_ = member_list_.present();
  if (has_started && quorum_.is_used() && !member_list_.absent().empty())
    actions.inform(cat("starting without ", quorum_.describe_missing(), ", which can join later"));
  member_list_.self().searching = !node_state.halting && repair_.search(is_awake(), actions.dials);
  if (is_awake() && !node_state.is_averaging) repair_.repair_links(actions.dials);
  member_list_.announce(links_, std::exchange(opened_, std::nullopt), outbox);
  report_changes(actions);
  return find_fatal_error(actions);
}

// Drop a link only after its member list has arrived. The other end may have dialed because it
// knows of a loss that we do not.
std::optional<Rank> Membership::surplus() const {
  if (has_left() || !is_awake() || !member_list_.is_settled()) return std::nullopt;
  for (const Rank id : repair_.surplus()) {
    if (!unheard_.contains(id)) return id;
  }
  return std::nullopt;
}

void Membership::leave(const std::optional<std::string>& reason, Actions& actions) {
  Member& self = member_list_.self();
  self.state = reason ? State::kFailed : State::kFinished;
  self.reason = reason.value_or("").substr(0, kMaxReasonBytes);
  self.searching = false;
  self.links.clear();
  announce_leave(actions);
}

// When one peer finishes, the others usually finish too. So nobody dials to repair the graph until
// a request shows that the run goes on.
bool Membership::is_awake() const {
  return !node_state_.halting && !is_aside_ &&
         (awake_ || node_state_.needs_others || node_state_.run == 0);
}

void Membership::on_list_changed() {
  Member& self = member_list_.self();
  self.links.assign(links_.begin(), links_.end());
  self.state = node_state_.run == 0 ? State::kStarting : State::kTraining;
  member_list_.refresh();
  repair_.on_list_changed();
  std::size_t counted = 0;
  stranded_ = true;
  for (const Rank id : member_list_.ids()) {
    if (id != self.id && (member_list_.is_present(id) || member_list_.has_finished(id))) ++counted;
    const Member* record = member_list_.record(id);
    if (member_list_.is_present(id) && (record == nullptr || record->state != State::kStarting)) {
      stranded_ = false;
    }
  }
  stranded_ = stranded_ && node_state_.run == 0;
  short_ = node_state_.run != 0 && counted + 1 < min_peers_;
  changed_at_ = repair_.now();
  report_due_ = true;
}

void Membership::announce_leave(Actions& actions) {
  if (links_.empty()) return;
  member_list_.announce(links_, std::exchange(opened_, std::nullopt), actions.messages);
  for (const Rank id : std::exchange(links_, {})) actions.messages.push_back({id, Leave{}});
}

std::optional<std::string> Membership::find_fatal_error(Actions& actions) {
  if (member_list_.has_namesake()) {
    return cat("another peer of this run is named ", quote(member_list_.self().name),
               " too. Give each its own name.");
  }
  if (is_gathering_quorum()) {
    failing_since_.reset();
    return quorum_.watch(now(), actions);
  }
  quorum_.close();
  if (node_state_.halting || !(stranded_ || short_) || !member_list_.is_settled()) {
    failing_since_.reset();
    return std::nullopt;
  }
  if (!failing_since_) failing_since_ = repair_.now();
  const double settle_time =
      std::min(kSettleShare * timeout_, saw_run_ || short_ ? kLongestSettle : kBriefSettle);
  if (repair_.now() < *failing_since_ + settle_time) return std::nullopt;
  return short_ ? explain_shortage() : explain_failed_start();
}

std::string Membership::explain_failed_start() const {
  const std::string name = quote(member_list_.self().name);
  if (saw_run_) return cat("the run ended, or was lost, before peer ", name, " could join it.");
  for (const Rank id : member_list_.ids()) {
    const Member* record = member_list_.record(id);
    if (record != nullptr && record->state == State::kFailed) return reason_of(*record);
  }
  // The first loss is the cause. Other neighbours may have given up because of it.
  for (const auto& [id, loss] : early_losses_) {
    if (!member_list_.is_present(id))
      return cat("the run could not start: peer ", name, " ", loss, ".");
  }
  if (!last_refusal_.empty()) return last_refusal_;
  std::vector<std::string> absent;
  for (const Rank id : member_list_.absent()) absent.push_back(quote(member_list_.name(id)));
  return cat("the run could not start: peer ", name, " found no peer that has weights.",
             absent.empty() ? "" : cat(" It cannot reach ", some_of(absent), "."),
             quorum_.is_used() ? "" : " If other peers set start_peers, set it here too.");
}

std::string Membership::explain_shortage() const {
  std::vector<std::string> absent;
  std::string reason;
  for (const Rank id : member_list_.ids()) {
    if (member_list_.is_present(id) || member_list_.has_finished(id)) continue;
    absent.push_back(quote(member_list_.name(id)));
    if (member_list_.has_left(id) && reason.empty()) reason = reason_of(*member_list_.record(id));
  }
  // If another peer gave up for the same cause, its reason already names the lost peers.
  if (reason.starts_with("min_peers is ")) return reason;
  return cat("min_peers is ", min_peers_, ", but the run is down to ",
             member_list_.ids().size() - absent.size(), ". It has lost ", some_of(absent),
             reason.empty() ? "." : ": ", reason);
}

void Membership::report_changes(Actions& actions) {
  const double settle_time = std::min(kSettleShare * timeout_, kBriefSettle);
  if (!report_due_ || !member_list_.is_settled() || repair_.now() < changed_at_ + settle_time)
    return;
  report_due_ = false;
  const std::vector<Rank> before = std::exchange(reported_, member_list_.present());
  if (node_state_.halting || node_state_.run == 0) return;
  std::vector<std::string> gone;
  std::vector<std::string> come;
  std::string reason;
  for (const Rank id : before) {
    if (member_list_.is_present(id) || member_list_.has_finished(id)) continue;
    gone.push_back(quote(member_list_.name(id)));
    const Member* record = member_list_.record(id);
    if (record != nullptr && !record->reason.empty()) reason = cat(": ", reason_of(*record));
  }
  for (const Rank id : reported_) {
    if (!std::ranges::binary_search(before, id)) come.push_back(quote(member_list_.name(id)));
  }
  if (!gone.empty()) {
    actions.warn(
        cat("going on without ", some_of(gone), " (peers: ", reported_.size(), ")", reason));
  }
  if (!come.empty()) {
    actions.inform(cat("joined by ", some_of(come), " (peers: ", reported_.size(), ")"));
  }
}

}  // namespace rumor
