#include "runtime/peer/connection_table.h"

#include <algorithm>
#include <utility>

#include "core/util/text.h"

namespace rumor {
namespace {

std::size_t payload_bytes(const Message& message) {
  const Payload* payload = payload_of(message);
  return payload == nullptr ? 0 : total_size(*payload);
}

}  // namespace

// Of two links between the same instances, both ends keep the one that the higher id dialed. A link
// from another instance must wait until the old link has closed or fallen silent. So a second peer
// with the same name never gets in.
std::optional<std::string> ConnectionTable::objection(LinkId link, const Hello& hello) const {
  const Rank id = id_of(hello.name);
  if (const auto connection = open_.find(id); connection != open_.end()) {
    if (connection->second.instance != hello.instance)
      return "a peer of that name is linked already";
    if (dialer_of(link, id) < connection->second.dialer) return "the two ends are linked already";
  }
  return node_.membership().objection(id, hello, dials_.contains(link));
}

void ConnectionTable::on_open(LinkId link, const Hello& hello) {
  const Rank id = id_of(hello.name);
  if (const auto reason = objection(link, hello)) {
    transport_.cancel(link);
    return on_end(link, hello.name, {LinkEnd::Kind::kDeclined, *reason});
  }
  if (const auto old = open_.extract(id)) transport_.cancel(old.mapped().link);
  open_[id] = {link, hello.instance, dialer_of(link, id), hello.name};
  dials_.erase(link);
  log_.debug(cat("linked to ", quote(hello.name)));
  if (std::exchange(differences_[id], hello.differences) != hello.differences) {
    for (const std::string& difference : hello.differences) log_.warn(difference);
  }
  node_.on_open(id, hello);
  flush();
}

void ConnectionTable::on_message(LinkId link, Message message,
                                 const std::optional<std::string>& error) {
  const std::optional<Rank> from = peer_on(link);
  if (!from) return;
  bytes_received_ += payload_bytes(message);
  open_[*from].bytes_received += payload_bytes(message);
  if (error) {
    node_.reject({*from, *error});
  } else {
    if (std::holds_alternative<Leave>(message)) open_.erase(*from);
    node_.receive(*from, std::move(message));
  }
  flush();
}

void ConnectionTable::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  if (const std::optional<Rank> id = peer_on(link)) {
    open_.erase(*id);
    node_.on_close(*id, end);
  } else if (const auto dial = dials_.extract(link)) {
    node_.on_unopened(dial.mapped(), end);
  } else if (end.kind == LinkEnd::Kind::kRefused || end.kind == LinkEnd::Kind::kStranger) {
    node_.on_unopened(id_of(name), end);
  }
  flush();
}

void ConnectionTable::flush() {
  Actions actions = node_.take_actions();
  for (Envelope& envelope : actions.messages) {
    const auto connection = open_.find(envelope.to);
    if (connection == open_.end()) continue;
    const LinkId link = connection->second.link;
    connection->second.bytes_sent += payload_bytes(envelope.message);
    if (std::holds_alternative<Leave>(envelope.message)) open_.erase(connection);
    bytes_sent_ += payload_bytes(envelope.message);
    transport_.send(link, std::move(envelope.message));
  }
  for (const Rank id : actions.hangups) {
    if (const auto connection = open_.extract(id)) transport_.cancel(connection.mapped().link);
  }
  for (const Rank id : actions.dials) {
    dials_[transport_.dial(node_.member_list().name(id), node_.member_list().address(id))] = id;
  }
  for (const Notice& notice : actions.notices) {
    if (notice.level == Notice::Level::kDebug) log_.debug(notice.text);
    if (notice.level == Notice::Level::kInfo) log_.info(notice.text);
    if (notice.level == Notice::Level::kWarning) log_.warn(notice.text);
  }
}

Rank ConnectionTable::dialer_of(LinkId link, Rank other) const {
  return dials_.contains(link) ? node_.member_list().self().id : other;
}

std::optional<Rank> ConnectionTable::peer_on(LinkId link) const {
  const auto connection =
      std::ranges::find_if(open_, [&](const auto& it) { return it.second.link == link; });
  return connection == open_.end() ? std::nullopt : std::optional(connection->first);
}

}  // namespace rumor
