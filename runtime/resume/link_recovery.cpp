#include "runtime/resume/link_recovery.h"

#include <algorithm>
#include <utility>

namespace rumor {
namespace {

constexpr Seconds kFirstRedialPause{0.01};
constexpr Seconds kLongestRedialPause{2};
constexpr Seconds kLongestPauseAfterFailure{0.25};
// In an outage, a dial backs off as TCP does. So new ones start beside it, and the older ones stay
// in case the link is only slow.
constexpr std::ptrdiff_t kMaxDialsPerLink = 8;
// A forwarded port accepts a connection and closes it, where the dead peer's own would refuse it.
constexpr int kMaxHangups = 3;

// How long a listener that cannot dial back waits for the dialer, which needs up to six round
// trips.
Seconds time_to_return(const Link& link) {
  return Seconds(0.1 + 8 * std::min(link.round_trip().value_or(0), 0.25));
}

}  // namespace

LinkRecovery::LinkRecovery(std::map<LinkId, Link>& links, const LinkSettings& settings,
                           Overhead& overhead, LinkOwner& owner, Dial dial,
                           std::size_t most_callers)
    : links_(links),
      settings_(settings),
      overhead_(overhead),
      owner_(owner),
      dial_(std::move(dial)),
      most_callers_(most_callers) {}

// The oldest caller makes room. To turn the new one away would tell it that this peer is gone.
void LinkRecovery::accept(StreamHandle stream) {
  const auto is_caller = [](const Reconnection& it) { return !it.link() && !it.is_over(); };
  if (std::cmp_greater_equal(std::ranges::count_if(reconnections_, is_caller), most_callers_))
    std::ranges::find_if(reconnections_, is_caller)->cancel();
  reconnections_.emplace_back(std::move(stream), owner_.hello(), std::nullopt, settings_, overhead_,
                              static_cast<Observer&>(*this));
}

void LinkRecovery::tick(Seconds elapsed) {
  std::erase_if(outages_, [this](const auto& it) {
    return !links_.contains(it.first) || !links_.at(it.first).needs_stream();
  });
  for (Reconnection& it : reconnections_) {
    it.tick(elapsed);
    if (it.link() && !outages_.contains(*it.link())) it.cancel();
  }
  reconnections_.remove_if([](const Reconnection& it) { return it.is_over(); });
  for (auto& [id, outage] : outages_) outage.age += elapsed;
  for (auto& [id, link] : links_) {
    if (!link.needs_stream()) continue;
    if (Outage& outage = outages_[id]; outage.age >= outage.next_dial) dial_for(id, link, outage);
  }
}

void LinkRecovery::dial_for(LinkId id, Link& link, Outage& outage) {
  StreamHandle stream = dial_(link.remote_name());
  if (!stream) {
    if (link.is_broken() && outage.age >= time_to_return(link)) link.give_up();
    return;
  }
  if (std::ranges::count(reconnections_, id, &Reconnection::link) >= kMaxDialsPerLink)
    std::ranges::find(reconnections_, id, &Reconnection::link)->cancel();
  outage.next_dial = outage.age + longest_pause();
  reconnections_.emplace_back(std::move(stream), owner_.hello(),
                              Reconnection::Target{id, link.remote_name()}, settings_, overhead_,
                              static_cast<Observer&>(*this));
}

void LinkRecovery::on_proven(Reconnection& it) {
  if (!it.link()) return;
  Link* link = link_that_needs(it);
  if (link == nullptr) return it.cancel();
  if (!link->dialed()) return it.send(link->reference());
  outages_.erase(*it.link());
  link->resume_on(it.release());
}

void LinkRecovery::on_request(Reconnection& it, const wire::Resume& request,
                              const Feedback& feedback) {
  for (auto& [id, link] : links_) {
    if (!link.is_resumable() || link.remote_name() != it.remote_name() ||
        link.reference().link() != request.link()) {
      continue;
    }
    if (!link.dialed()) return link.accept_resume(it.release(), request, feedback);
    link.hear_of_break(request);
    return it.decline("this end dialed the link, and will resume it", true);
  }
  it.decline("this end has no such link", false);
}

void LinkRecovery::on_failed(Reconnection& it, StreamEnd::Kind kind) {
  Link* link = link_that_needs(it);
  if (link == nullptr) return;
  Outage& outage = outages_[*it.link()];
  outage.hangups = kind == StreamEnd::Kind::kBroken ? outage.hangups + 1 : 0;
  // A stream that has only stalled may yet recover, and would close if its other end were gone.
  if (link->is_broken() && (kind == StreamEnd::Kind::kGone || outage.hangups >= kMaxHangups))
    return link->give_up();
  outage.pause = std::min(std::max(2 * outage.pause, kFirstRedialPause), kLongestPauseAfterFailure);
  outage.next_dial = std::min(outage.next_dial, outage.age + outage.pause);
}

Link* LinkRecovery::link_that_needs(const Reconnection& it) {
  const auto link = it.link() ? links_.find(*it.link()) : links_.end();
  return link != links_.end() && link->second.needs_stream() ? &link->second : nullptr;
}

Seconds LinkRecovery::longest_pause() const {
  return std::min(settings_.failure_timeout * kHeartbeatShare, kLongestRedialPause);
}

bool LinkRecovery::has_one_to(const std::string& name) const {
  return std::ranges::any_of(links_, [&](const auto& it) {
    return it.second.is_broken() && it.second.remote_name() == name;
  });
}

void LinkRecovery::give_up_on(const std::string& name) {
  for (auto& [id, link] : links_) {
    if (link.is_broken() && link.remote_name() == name) link.give_up();
  }
}

}  // namespace rumor
