#include "tests/support/sim_links.h"

#include <algorithm>

#include "algorithms/node/validation.h"

namespace rumor::test {
namespace {

using Kind = LinkEnd::Kind;

LinkEnd connection_closed() { return {Kind::kLost, "the connection closed"}; }

}  // namespace

LinkId SimLinks::dial(std::size_t from, std::optional<std::size_t> to) {
  const LinkId link = std::exchange(next_id_, next_id_ + 2);
  ends_[link] = {from, to.value_or(from)};
  if (to) {
    ends_[link + 1] = {*to, from};
    push(link + 1, hosts_[from].node->membership().hello());
  } else {
    push(link, connection_closed());
  }
  return link;
}

void SimLinks::send(LinkId link, Message message) {
  const bool last = std::holds_alternative<Leave>(message);
  push(link ^ 1, std::move(message));
  if (last) ends_.erase(link);
}

// What has not yet arrived is lost.
void SimLinks::cancel(LinkId link) {
  if (ends_.erase(link) == 0) return;
  if (const auto other = ends_.find(link ^ 1); other != ends_.end()) other->second.inbox.clear();
  push(link ^ 1, connection_closed());
}

std::optional<std::size_t> SimLinks::deliver(LinkId link) {
  const auto found = ends_.find(link);
  if (found == ends_.end() || found->second.inbox.empty()) return std::nullopt;
  End& end = found->second;
  const auto* next = std::get_if<Message>(&end.inbox.front());
  if (is_blocked(end) || hosts_[end.host].frozen ||
      (holder_ && next != nullptr && holder_(end.host, *next))) {
    ++end.parked;
    return std::nullopt;
  }
  const std::size_t number = end.host;
  ConnectionTable* table = hosts_[number].connections;
  if (table == nullptr) {
    cancel(link);
    return std::nullopt;
  }
  Item item = std::move(end.inbox.front());
  end.inbox.pop_front();
  const Hello remote = end.remote;
  std::visit(Overloaded{[&](const Hello& it) { on_hello(link, it); },
                        [&](const Accept& /*it*/) { table->on_open(link, remote); },
                        [&](Message& it) { on_message(link, std::move(it)); },
                        [&](const LinkEnd& it) {
                          ends_.erase(link);
                          table->on_end(link, remote.name, it);
                        }},
             item);
  return number;
}

void SimLinks::tick(double seconds) {
  std::vector<LinkId> silent;
  for (auto& [link, end] : ends_) {
    if (hosts_[end.host].frozen) continue;
    const bool orphan = !ends_.contains(link ^ 1) && end.inbox.empty();
    const bool heard = !is_blocked(end) && !hosts_[end.other].frozen && !orphan;
    end.silence = heard ? 0 : end.silence + seconds;
    if (end.silence >= kSilenceShare * context_.options.failure_timeout) silent.push_back(link);
    for (; end.parked > 0 && !is_blocked(end); --end.parked) schedule_delivery_(link);
  }
  for (const LinkId link : silent)
    close(link, {Kind::kSilent, "it was silent"}, connection_closed());
}

void SimLinks::drop(std::size_t host, bool quietly) {
  hosts_[host] = {};
  std::vector<LinkId> own;
  for (const auto& [link, end] : ends_) {
    if (end.host == host) own.push_back(link);
  }
  for (const LinkId link : own) {
    ends_.erase(link);
    if (!quietly) push(link ^ 1, connection_closed());
  }
}

void SimLinks::reset(std::size_t a, std::size_t b) {
  const auto end = std::ranges::find_if(
      ends_, [&](const auto& it) { return it.second.host == a && it.second.other == b; });
  if (end != ends_.end()) close(end->first, connection_closed(), connection_closed());
}

void SimLinks::set_cut(std::size_t a, std::size_t b, bool cut) {
  if (cut) {
    cuts_.insert(std::minmax(a, b));
  } else {
    cuts_.erase(std::minmax(a, b));
  }
}

std::size_t SimLinks::longest_queue(const std::function<bool(const Message&)>& counts) const {
  const auto is_counted = [&](const Item& item) {
    const auto* message = std::get_if<Message>(&item);
    return message != nullptr && counts(*message);
  };
  std::size_t longest = 0;
  for (const auto& [link, end] : ends_) {
    longest = std::max<std::size_t>(longest, std::ranges::count_if(end.inbox, is_counted));
  }
  return longest;
}

void SimLinks::push(LinkId to, Item item) {
  const auto end = ends_.find(to);
  if (end == ends_.end()) return;
  end->second.inbox.push_back(std::move(item));
  schedule_delivery_(to);
}

void SimLinks::close(LinkId link, const LinkEnd& own, const LinkEnd& theirs) {
  const auto end = ends_.extract(link);
  if (!end) return;
  push(link ^ 1, theirs);
  if (ConnectionTable* table = hosts_[end.mapped().host].connections) {
    table->on_end(link, end.mapped().remote.name, own);
  }
}

void SimLinks::on_hello(LinkId link, const Hello& hello) {
  End& end = ends_.at(link);
  const Host& host = hosts_[end.host];
  end.remote = hello;
  if (const auto reason = host.connections->objection(link, hello)) {
    return close(link, {Kind::kDeclined, *reason}, {Kind::kDeclined, *reason});
  }
  if (link % 2 == 1) return push(link ^ 1, host.node->membership().hello());
  push(link ^ 1, Accept{});
  host.connections->on_open(link, hello);
}

void SimLinks::on_message(LinkId link, Message message) {
  const End& end = ends_.at(link);
  if (filter_ && !filter_(end.other, end.host, message)) {
    return close(link, {Kind::kLost, "it sent a bad frame"}, connection_closed());
  }
  ConnectionTable& table = *hosts_[end.host].connections;
  if (std::holds_alternative<Leave>(message)) ends_.erase(link);
  const std::optional<std::string> error = validate(context_, message);
  table.on_message(link, std::move(message), error);
}

bool SimLinks::is_blocked(const End& end) {
  return cuts_.contains(std::minmax(end.host, end.other));
}

}  // namespace rumor::test
