#include "runtime/admin/status_reporter.h"

#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

constexpr Seconds kProxyPeriod{1};

}  // namespace

Stats StatusReporter::stats(const Engine& engine) const {
  Stats stats = engine.stats();
  stats.bytes_sent += overhead_.sent;
  stats.bytes_received += overhead_.received;
  stats.seconds_waiting = timings_.seconds_waiting();
  return stats;
}

Status StatusReporter::status(const Engine& engine) const {
  const Node& node = engine.node();
  const MemberList& members = node.member_list();
  const Stats totals = stats(engine);
  const std::map<Rank, double>& distances = node.protocol().measures().distances;
  Status status;
  status.set_name(members.self().name);
  status.set_started(node.membership().hello().run != 0);
  status.set_stopping(node.last_round().has_value());
  status.set_is_aside(node.membership().is_aside());
  status.set_progress(totals.progress);
  status.set_steps(totals.steps);
  status.set_round(totals.rounds);
  if (timings_.loss) status.set_loss(*timings_.loss);
  status.set_work_per_step(timings_.work_per_step());
  status.set_wait_per_step(timings_.wait_per_step());
  status.set_seconds_waiting(totals.seconds_waiting);
  status.set_bytes_sent(totals.bytes_sent);
  status.set_bytes_received(totals.bytes_received);
  status.set_rollbacks(totals.rollbacks);
  if (!distances.empty()) status.set_disagreement(totals.disagreement);
  const std::vector<Rank> awaited = node.awaited();
  for (const auto& [id, connection] : engine.connections().open()) {
    Status::Link& link = *status.add_links();
    link.set_name(connection.name);
    link.set_awaited(std::ranges::count(awaited, id) > 0);
    link.set_bytes_sent(connection.bytes_sent);
    link.set_bytes_received(connection.bytes_received);
    link.set_seconds_waiting(timings_.seconds_waiting_for(id));
    link.set_wait_per_step(timings_.wait_per_step_for(id));
    if (timings_.round_trips.contains(id)) link.set_round_trip(timings_.round_trips.at(id));
    if (distances.contains(id)) link.set_disagreement(distances.at(id));
  }
  for (const Rank id : members.ids()) {
    Status::Peer& peer = *status.add_peers();
    peer.set_name(members.name(id));
    peer.set_address(write_address(members.address(id)));
    peer.set_present(members.is_present(id));
    peer.set_finished(members.has_finished(id));
  }
  return status;
}

Packet StatusReporter::answer(Engine& engine, const wire::Request& request) const {
  if (request.stop()) engine.halt();
  std::vector<Status> reply = {status(engine)};
  if (request.topology()) set_topology(reply[0], engine.node().member_list().topology());
  for (const auto& [link, proxied] : proxied_) reply.push_back(proxied);
  return write_statuses(reply);
}

std::optional<Packet> StatusReporter::tick(const Engine& engine, Seconds elapsed) {
  std::erase_if(proxied_, [&](const auto& it) { return !engine.connections().is_open(it.first); });
  since_sent_ += elapsed;
  if (!engine.node().member_list().self().dial_only || since_sent_ < kProxyPeriod)
    return std::nullopt;
  since_sent_ = {};
  Status own = status(engine);
  own.clear_peers();  // The neighbours have their own member lists.
  return write_statuses({own});
}

void StatusReporter::keep_proxied(const Engine& engine, LinkId link, const Packet& packet) {
  Status status = read_statuses(packet)[0];
  for (const auto& [id, connection] : engine.connections().open()) {
    if (connection.link == link && connection.name != status.name())
      throw BadFrame("another peer's status");
  }
  proxied_[link] = std::move(status);
}

}  // namespace rumor
