#include "runtime/admin/status_reporter.h"

namespace rumor {
namespace {

constexpr Seconds kProxyPeriod{1};

std::optional<double> find_in(const std::map<Rank, double>& values, Rank id) {
  const auto found = values.find(id);
  return found == values.end() ? std::nullopt : std::optional(found->second);
}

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
  Status status = {
      .name = members.self().name,
      .started = node.membership().hello().run != 0,
      .stopping = node.last_round().has_value(),
      .progress = totals.progress,
      .round = totals.rounds,
      .loss = timings_.loss,
      .work_per_step = timings_.work_per_step(),
      .wait_per_step = timings_.wait_per_step(),
      .seconds_waiting = totals.seconds_waiting,
      .bytes_sent = totals.bytes_sent,
      .bytes_received = totals.bytes_received,
      .rollbacks = totals.rollbacks,
      .disagreement = distances.empty() ? std::nullopt : std::optional(totals.disagreement)};
  const std::vector<Rank> awaited = node.awaited();
  for (const auto& [id, connection] : engine.connections().open()) {
    status.links.push_back({connection.name, std::ranges::count(awaited, id) > 0,
                            connection.bytes_sent, connection.bytes_received,
                            timings_.seconds_waiting_for(id), timings_.wait_per_step_for(id),
                            find_in(timings_.round_trips, id), find_in(distances, id)});
  }
  for (const Rank id : members.ids()) {
    status.peers.push_back(
        {members.name(id), members.address(id), members.is_present(id), members.has_finished(id)});
  }
  return status;
}

Packet StatusReporter::answer(Engine& engine, const wire::Request& request) const {
  if (request.stop()) engine.halt();
  Status reply = status(engine);
  if (request.topology()) reply.topology = engine.node().member_list().topology();
  for (const auto& [link, proxied] : proxied_) {
    if (engine.connections().is_open(link)) reply.proxied.push_back(proxied);
  }
  return write_status(reply);
}

std::optional<Packet> StatusReporter::tick(const Engine& engine, Seconds elapsed) {
  std::erase_if(proxied_, [&](const auto& it) { return !engine.connections().is_open(it.first); });
  since_sent_ += elapsed;
  if (!engine.node().member_list().self().dial_only || since_sent_ < kProxyPeriod)
    return std::nullopt;
  since_sent_ = {};
  Status own = status(engine);
  own.peers.clear();  // The neighbours have their own member lists.
  return write_status(own);
}

void StatusReporter::keep_proxied(const Engine& engine, LinkId link, const Packet& packet) {
  Status status = read_status(packet);
  for (const auto& [id, connection] : engine.connections().open()) {
    if (connection.link == link && connection.name != status.name)
      throw BadFrame("another peer's status");
  }
  proxied_[link] = std::move(status);
}

}  // namespace rumor
