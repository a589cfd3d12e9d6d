#include "runtime/peer/connection_table.h"

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

std::size_t payload_bytes(const Message& message) {
  const Payload* payload = payload_of(message);
  return payload == nullptr ? 0 : total_size(*payload);
}

}  // namespace

// Of two links between the same instances, both ends keep the one that the higher id dialed.
// Another instance waits until the old link has closed or fallen silent, so a namesake never gets
// in.
std::optional<std::string> Switchboard::objection(LinkId link, const Greeting& greeting) const {
  const Rank id = id_of(greeting.name);
  if (const auto line = lines_.find(id); line != lines_.end()) {
    if (line->second.instance != greeting.instance) return "a peer of that name is linked already";
    if (dialer_of(link, id) < line->second.dialer) return "the two ends are linked already";
  }
  return node_.membership().objection(id, greeting, dials_.contains(link));
}

void Switchboard::on_open(LinkId link, const Greeting& greeting) {
  const Rank id = id_of(greeting.name);
  if (const auto reason = objection(link, greeting)) {
    carrier_.cancel(link);
    return on_end(link, greeting.name, {LinkEnd::Kind::kDeclined, *reason});
  }
  if (const auto old = lines_.extract(id)) carrier_.cancel(old.mapped().link);
  lines_[id] = {link, greeting.instance, dialer_of(link, id), greeting.name};
  dials_.erase(link);
  log_.debug(cat("linked to ", quote(greeting.name)));
  node_.on_open(id, greeting);
  flush();
}

void Switchboard::on_message(LinkId link, Message message,
                             const std::optional<std::string>& verdict) {
  const std::optional<Rank> from = peer_on(link);
  if (!from) return;
  bytes_received_ += payload_bytes(message);
  lines_[*from].bytes_received += payload_bytes(message);
  if (verdict) {
    node_.reject({*from, *verdict});
  } else {
    if (std::holds_alternative<Leave>(message)) lines_.erase(*from);
    node_.receive(*from, std::move(message));
  }
  flush();
}

void Switchboard::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  if (const std::optional<Rank> id = peer_on(link)) {
    lines_.erase(*id);
    node_.on_close(*id, end);
  } else if (const auto dial = dials_.extract(link)) {
    node_.on_unopened(dial.mapped(), end);
  } else if (end.kind == LinkEnd::Kind::kRefused || end.kind == LinkEnd::Kind::kStranger) {
    node_.on_unopened(id_of(name), end);
  }
  flush();
}

void Switchboard::flush() {
  Orders orders = node_.take_orders();
  for (Envelope& envelope : orders.messages) {
    const auto line = lines_.find(envelope.to);
    if (line == lines_.end()) continue;
    const LinkId link = line->second.link;
    line->second.bytes_sent += payload_bytes(envelope.message);
    if (std::holds_alternative<Leave>(envelope.message)) lines_.erase(line);
    bytes_sent_ += payload_bytes(envelope.message);
    carrier_.send(link, std::move(envelope.message));
  }
  for (const Rank id : orders.hangups) {
    if (const auto line = lines_.extract(id)) carrier_.cancel(line.mapped().link);
  }
  for (const Rank id : orders.dials) {
    dials_[carrier_.dial(node_.roster().name(id), node_.roster().address(id))] = id;
  }
  for (const Notice& notice : orders.notices) {
    if (notice.level == Notice::Level::kDebug) log_.debug(notice.text);
    if (notice.level == Notice::Level::kInfo) log_.info(notice.text);
    if (notice.level == Notice::Level::kWarning) log_.warn(notice.text);
  }
}

Rank Switchboard::dialer_of(LinkId link, Rank other) const {
  return dials_.contains(link) ? node_.roster().self().id : other;
}

std::optional<Rank> Switchboard::peer_on(LinkId link) const {
  const auto line =
      std::ranges::find_if(lines_, [&](const auto& it) { return it.second.link == link; });
  return line == lines_.end() ? std::nullopt : std::optional(line->first);
}

}  // namespace rumor
