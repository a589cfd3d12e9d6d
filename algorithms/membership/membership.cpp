#include "algorithms/membership/membership.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

using Level = Notice::Level;
using State = Member::State;

// Two records that cross can show a settled list that lacks peers, until their owners hear of each
// other and search. So a list must stand for this share of the timeout before anything rests on it.
constexpr double kDoubtShare = 0.2;
constexpr double kLongestDoubt = 2;
constexpr double kBriefDoubt = 0.3;
constexpr std::size_t kNamesInAMessage = 8;

std::string reason_of(const Member& record) { return printable(record.reason, kMaxReasonBytes); }

std::string some_of(std::vector<std::string> names) {
  if (names.size() <= kNamesInAMessage) return join(names);
  const std::size_t more = names.size() - kNamesInAMessage;
  names.resize(kNamesInAMessage);
  return cat(join(names), " and ", more, " more");
}

}  // namespace

Membership::Membership(const Topology& topology, Member self, const Rules& rules)
    : roster_(topology, std::move(self)),
      healer_(roster_, rules.failure_timeout),
      muster_(roster_, healer_, rules),
      timeout_(rules.failure_timeout),
      min_peers_(rules.min_peers),
      disturbed_(roster_.self().contact.has_value()),
      reported_(roster_.ids()) {}

bool Membership::owes_word() const { return has_left() && stance_.run == 0 && !is_mustered(); }

Greeting Membership::greeting() const {
  return {roster_.self().name, roster_.self().instance, stance_.run, is_fresh()};
}

std::optional<std::string> Membership::objection(Rank id, const Greeting& greeting,
                                                 bool dialed) const {
  if (id == roster_.self().id) return "both ends have the same name";
  if (has_left()) {
    if (owes_word() && muster_.expects(id)) return std::nullopt;
    return "the run is ending";
  }
  if (stance_.halting) return "the run is stopping";
  if (healer_.shuns(id)) return "one end has broken the protocol too often";
  if (stance_.run != 0 && greeting.run != 0 && greeting.run != stance_.run) {
    return "the two ends are in different runs";
  }
  const bool newcomer = id >= roster_.topology().names.size() && greeting.run == 0;
  if (!greeting.fresh && !(newcomer && is_fresh())) return std::nullopt;
  if (is_fresh()) {
    if (muster_.expects(id) && dialed == healer_.is_dialer_for(id)) return std::nullopt;
    return "the run has not started";
  }
  // A program may close its peer and start another, while its neighbours have yet to close theirs.
  const bool next_run =
      roster_.has_finished(id)
          ? !awake_ || ((roster_.record(id)->instance ^ greeting.instance) & kProcessBits) == 0
          : stance_.run != 0 && roster_.is_present(id);
  if (next_run) return "the run still counts an earlier peer of that name";
  return std::nullopt;
}

void Membership::on_open(Rank id, const Greeting& greeting) {
  disturbed_ = disturbed_ || !greeting.fresh || !muster_.expects(id);
  saw_run_ = saw_run_ || greeting.run != 0;
  links_.insert(id);
  unheard_.insert(id);
  opened_ = id;
  changed_ = true;
  healer_.on_open(id);
  muster_.on_open(id);
}

void Membership::on_unopened(Rank id, const LinkEnd& end, Orders& orders) {
  if (end.kind != LinkEnd::Kind::kStranger)
    healer_.on_failed_dial(id, end.kind == LinkEnd::Kind::kDeclined);
  const bool refused = end.kind == LinkEnd::Kind::kRefused || end.kind == LinkEnd::Kind::kStranger;
  const bool explains_itself =
      is_fresh() && (end.kind == LinkEnd::Kind::kRefused || muster_.expects(id));
  muster_.on_unopened(id, end);
  if (refused && std::exchange(last_refusal_, end.text) != end.text && !explains_itself &&
      !has_left()) {
    orders.notices.push_back({Level::kWarning, cat("refused a link: ", end.text)});
  }
}

void Membership::on_close(Rank id, const std::optional<LinkEnd>& end, Orders& orders) {
  links_.erase(id);
  unheard_.erase(id);
  disturbed_ = changed_ = true;
  // What was on its way is lost. So even if the link is back at once, collectives must start anew.
  roster_.renew();
  healer_.on_close(id, end && end->kind == LinkEnd::Kind::kSilent);
  if (!end || roster_.has_left(id)) return;
  last_loss_ = cat("lost the link to ", roster_.describe(id), ": ", end->text);
  const bool routine = end->kind == LinkEnd::Kind::kDeclined || stance_.halting;
  orders.notices.push_back({routine ? Level::kDebug : Level::kWarning, last_loss_ + "."});
}

void Membership::receive(Rank from, const Members& members) {
  for (const Member& record : members.records) {
    if (record.state == State::kFinished && !roster_.has_finished(record.id)) awake_ = false;
    saw_run_ = saw_run_ || record.state == State::kTraining || record.state == State::kFinished;
  }
  unheard_.erase(from);
  if (roster_.merge(from, members)) disturbed_ = changed_ = true;
}

bool Membership::strike(const Violation& violation, Orders& orders) {
  ++violations_;
  const bool shunned = healer_.strike(violation.neighbour);
  orders.notices.push_back(
      {Level::kWarning, cat(roster_.describe(violation.neighbour), " ", violation.deed,
                            shunned ? ". It keeps doing so, and is shut out for a while."
                                    : ". The link starts anew from a snapshot.")});
  return shunned;
}

std::optional<std::string> Membership::update(const Stance& stance, Orders& orders,
                                              Outbox& outbox) {
  if (has_left()) {
    say_farewell(orders);
    if (owes_word()) muster_.reach(orders);
    return std::nullopt;
  }
  const bool has_started = stance_.run != stance.run;
  stance_ = stance;
  if (!disturbed_) {
    opened_.reset();
    if (!is_fresh()) return std::nullopt;
    muster_.reach(orders);
    return muster_.watch(orders);
  }
  if (std::exchange(changed_, false) || has_started) survey();
  if (has_started) reported_ = roster_.present();
  roster_.self().searching = !stance.halting && healer_.search(is_awake(), orders.dials);
  if (is_awake()) healer_.heal(orders.dials);
  roster_.announce(links_, std::exchange(opened_, std::nullopt), outbox);
  report_changes(orders);
  return verdict();
}

// The other end may have dialed because it knows of a loss that we do not.
std::optional<Rank> Membership::surplus() const {
  if (has_left() || !is_awake() || !roster_.is_settled()) return std::nullopt;
  for (const Rank id : healer_.surplus()) {
    if (!unheard_.contains(id)) return id;
  }
  return std::nullopt;
}

void Membership::leave(const std::optional<std::string>& reason, Orders& orders) {
  Member& self = roster_.self();
  self.state = reason ? State::kFailed : State::kFinished;
  self.reason = reason.value_or("").substr(0, kMaxReasonBytes);
  self.searching = false;
  self.links.clear();
  say_farewell(orders);
}

// When a peer finishes, the others most often do too. Nobody dials until that proves false.
bool Membership::is_awake() const {
  return !stance_.halting && (awake_ || stance_.needs_others || stance_.run == 0);
}

void Membership::survey() {
  Member& self = roster_.self();
  self.links.assign(links_.begin(), links_.end());
  self.state = stance_.run == 0 ? State::kStarting : State::kTraining;
  roster_.refresh();
  healer_.survey();
  std::size_t counted = 0;
  stranded_ = true;
  for (const Rank id : roster_.ids()) {
    if (id != self.id && (roster_.is_present(id) || roster_.has_finished(id))) ++counted;
    const Member* record = roster_.record(id);
    if (roster_.is_present(id) && (record == nullptr || record->state != State::kStarting)) {
      stranded_ = false;
    }
  }
  stranded_ = stranded_ && stance_.run == 0;
  short_ = stance_.run != 0 && counted + 1 < min_peers_;
  surveyed_at_ = healer_.now();
  report_due_ = true;
}

void Membership::say_farewell(Orders& orders) {
  if (links_.empty()) return;
  roster_.announce(links_, std::exchange(opened_, std::nullopt), orders.messages);
  for (const Rank id : std::exchange(links_, {})) orders.messages.push_back({id, Leave{}});
}

std::optional<std::string> Membership::verdict() {
  if (roster_.has_namesake()) {
    return cat("another peer of this run is named ", quote(roster_.self().name),
               " too. Give each its own name.");
  }
  if (stance_.halting || !(stranded_ || short_) || !roster_.is_settled()) {
    doomed_since_.reset();
    return std::nullopt;
  }
  if (!doomed_since_) doomed_since_ = healer_.now();
  const double doubt =
      std::min(kDoubtShare * timeout_, saw_run_ || short_ ? kLongestDoubt : kBriefDoubt);
  if (healer_.now() < *doomed_since_ + doubt) return std::nullopt;
  return short_ ? explain_shortage() : explain_failed_start();
}

std::string Membership::explain_failed_start() const {
  const std::string name = quote(roster_.self().name);
  if (saw_run_) return cat("the run ended, or was lost, before peer ", name, " could join it.");
  for (const Rank id : roster_.ids()) {
    const Member* record = roster_.record(id);
    if (record != nullptr && record->state == State::kFailed) return reason_of(*record);
  }
  if (!last_refusal_.empty()) return last_refusal_;
  return cat("the run could not start: peer ", name, " ", last_loss_, ".");
}

std::string Membership::explain_shortage() const {
  std::vector<std::string> absent;
  std::string reason;
  for (const Rank id : roster_.ids()) {
    if (roster_.is_present(id) || roster_.has_finished(id)) continue;
    absent.push_back(quote(roster_.name(id)));
    if (roster_.has_left(id) && reason.empty()) reason = reason_of(*roster_.record(id));
  }
  // A peer that gave up for the same cause has said it all.
  if (reason.starts_with("min_peers is ")) return reason;
  return cat("min_peers is ", min_peers_, ", but the run is down to ",
             roster_.ids().size() - absent.size(), ". It has lost ", some_of(absent),
             reason.empty() ? "." : ": ", reason);
}

void Membership::report_changes(Orders& orders) {
  const double doubt = std::min(kDoubtShare * timeout_, kBriefDoubt);
  if (!report_due_ || !roster_.is_settled() || healer_.now() < surveyed_at_ + doubt) return;
  report_due_ = false;
  const std::vector<Rank> before = std::exchange(reported_, roster_.present());
  if (stance_.halting || stance_.run == 0) return;
  std::vector<std::string> gone;
  std::vector<std::string> come;
  std::string reason;
  for (const Rank id : before) {
    if (roster_.is_present(id) || roster_.has_finished(id)) continue;
    gone.push_back(quote(roster_.name(id)));
    if (roster_.has_left(id)) reason = cat(": ", reason_of(*roster_.record(id)));
  }
  for (const Rank id : reported_) {
    if (!std::ranges::binary_search(before, id)) come.push_back(quote(roster_.name(id)));
  }
  if (!gone.empty()) {
    orders.notices.push_back({Level::kWarning, cat("going on without ", some_of(gone),
                                                   " (peers: ", reported_.size(), ")", reason)});
  }
  if (!come.empty()) {
    orders.notices.push_back(
        {Level::kInfo, cat("joined by ", some_of(come), " (peers: ", reported_.size(), ")")});
  }
}

}  // namespace rumor
