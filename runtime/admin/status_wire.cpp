#include "runtime/admin/status_wire.h"

#include <cmath>

#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

void require_valid(bool valid) {
  if (!valid) throw BadFrame("a malformed reply");
}

std::string read_name(const std::string& name) {
  require_valid(is_valid_name(name));
  return name;
}

double read_measure(double value) {
  require_valid(value >= 0 && std::isfinite(value));
  return value;
}

std::optional<double> read_measure(bool given, double value) {
  return given ? std::optional(read_measure(value)) : std::nullopt;
}

Topology read_topology_in(const wire::Reply& reply, const std::vector<Status::Peer>& peers) {
  const bool weighted = reply.weights_size() > 0;
  require_valid(reply.size() <= peers.size() && reply.edges_size() % 2 == 0 &&
                reply.run().size() <= 1000 && wire::Reply::Rotation_IsValid(reply.rotation()) &&
                (!weighted || 2 * reply.weights_size() == reply.edges_size()));
  Topology topology;
  for (Rank rank = 0; rank < reply.size(); ++rank) {
    topology.names.push_back(peers[rank].name);
    topology.addresses.push_back(peers[rank].address);
  }
  std::vector<Edge> edges;
  std::map<Edge, double> weights;
  for (int i = 0; i < reply.edges_size(); i += 2) {
    require_valid(reply.edges(i) < reply.edges(i + 1) && reply.edges(i + 1) < reply.size());
    edges.emplace_back(reply.edges(i), reply.edges(i + 1));
    if (weighted) weights[edges.back()] = read_measure(reply.weights(i / 2));
  }
  topology.graph = Graph(reply.size(), edges);
  topology.graph.weights = std::move(weights);
  topology.graph.rotation = static_cast<Rotation>(reply.rotation());
  topology.run = reply.run();
  return topology;
}

void write_topology_in(wire::Reply& reply, const Topology& topology) {
  reply.set_size(topology.names.size());
  reply.set_run(topology.run);
  reply.set_rotation(static_cast<wire::Reply::Rotation>(topology.graph.rotation));
  for (const auto& [a, b] : topology.graph.edges()) {
    reply.add_edges(a);
    reply.add_edges(b);
  }
  for (const auto& [edge, weight] : topology.graph.weights) reply.add_weights(weight);
}

void write_link(const Status::Link& link, wire::Reply::Link& body) {
  body.set_name(link.name);
  body.set_awaited(link.awaited);
  body.set_bytes_sent(link.bytes_sent);
  body.set_bytes_received(link.bytes_received);
  body.set_seconds_waiting(link.seconds_waiting);
  body.set_wait_per_step(link.wait_per_step);
  if (link.round_trip) body.set_round_trip(*link.round_trip);
  if (link.disagreement) body.set_disagreement(*link.disagreement);
}

Status::Link read_link(const wire::Reply::Link& it) {
  return {read_name(it.name()),
          it.awaited(),
          it.bytes_sent(),
          it.bytes_received(),
          read_measure(it.seconds_waiting()),
          read_measure(it.wait_per_step()),
          read_measure(it.has_round_trip(), it.round_trip()),
          read_measure(it.has_disagreement(), it.disagreement())};
}

Bytes write_reply(const Status& status) {
  wire::Reply reply;
  reply.set_name(status.name);
  reply.set_started(status.started);
  reply.set_stopping(status.stopping);
  reply.set_is_preflight(status.is_preflight);
  reply.set_progress(status.progress);
  reply.set_round(status.round);
  if (status.loss) reply.set_loss(*status.loss);
  reply.set_work_per_step(status.work_per_step);
  reply.set_wait_per_step(status.wait_per_step);
  reply.set_seconds_waiting(status.seconds_waiting);
  reply.set_bytes_sent(status.bytes_sent);
  reply.set_bytes_received(status.bytes_received);
  reply.set_rollbacks(status.rollbacks);
  if (status.disagreement) reply.set_disagreement(*status.disagreement);
  for (const Status::Link& link : status.links) write_link(link, *reply.add_links());
  for (const Status::Peer& peer : status.peers) {
    auto& body = *reply.add_peers();
    body.set_name(peer.name);
    body.set_address(write_address(peer.address));
    body.set_present(peer.present);
    body.set_finished(peer.finished);
  }
  if (status.topology) write_topology_in(reply, *status.topology);
  return to_bytes(reply.SerializeAsString());
}

Status read_reply(const Bytes& part) {
  wire::Reply it;
  require_valid(it.ParseFromArray(part.data(), static_cast<int>(part.size())) &&
                static_cast<std::size_t>(std::max(it.peers_size(), it.links_size())) <= kMaxPeers);
  Status status = {.name = read_name(it.name()),
                   .started = it.started(),
                   .stopping = it.stopping(),
                   .is_preflight = it.is_preflight(),
                   .progress = it.progress(),
                   .round = it.round(),
                   .loss = it.has_loss() ? std::optional(it.loss()) : std::nullopt,
                   .work_per_step = read_measure(it.work_per_step()),
                   .wait_per_step = read_measure(it.wait_per_step()),
                   .seconds_waiting = read_measure(it.seconds_waiting()),
                   .bytes_sent = it.bytes_sent(),
                   .bytes_received = it.bytes_received(),
                   .rollbacks = it.rollbacks(),
                   .disagreement = read_measure(it.has_disagreement(), it.disagreement())};
  std::ranges::transform(it.links(), std::back_inserter(status.links), read_link);
  for (const auto& peer : it.peers()) {
    status.peers.push_back(
        {read_name(peer.name()), read_address(peer.address()), peer.present(), peer.finished()});
  }
  if (it.size() > 0) status.topology = read_topology_in(it, status.peers);
  return status;
}

}  // namespace

Packet write_status(const Status& status) {
  Packet packet{{}, {write_reply(status)}};
  packet.header.mutable_reply();
  std::ranges::transform(status.proxied, std::back_inserter(packet.payload), write_reply);
  return packet;
}

Status read_status(const Packet& packet) {
  require_valid(packet.header.has_reply() && !packet.payload.empty());
  Status status = read_reply(packet.payload[0]);
  std::ranges::transform(Pieces(packet.payload).subspan(1), std::back_inserter(status.proxied),
                         read_reply);
  return status;
}

}  // namespace rumor
