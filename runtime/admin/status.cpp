#include "runtime/admin/status.h"

#include <cmath>

#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

bool are_measures(const std::vector<double>& values) {
  return std::ranges::all_of(values, [](double it) { return it >= 0 && std::isfinite(it); });
}

bool has_valid_topology(const Status& it) {
  if (it.edges_size() % 2 != 0) return false;
  for (int i = 0; i < it.edges_size(); i += 2) {
    if (it.edges(i) >= it.edges(i + 1) || it.edges(i + 1) >= it.size()) return false;
  }
  return std::cmp_less_equal(it.size(), it.peers_size()) && it.run().size() <= 1000 &&
         Status::Rotation_IsValid(it.rotation()) &&
         (it.weights().empty() || 2 * it.weights_size() == it.edges_size()) &&
         are_measures({it.weights().begin(), it.weights().end()});
}

bool is_valid(const Status& status) {
  const auto is_valid_link = [](const Status::Link& it) {
    return is_valid_name(it.name()) && are_measures({it.seconds_waiting(), it.wait_per_step(),
                                                     it.round_trip(), it.disagreement()});
  };
  const auto is_valid_peer = [](const Status::Peer& it) {
    read_address(it.address());  // Throws if it is malformed.
    return is_valid_name(it.name());
  };
  read_address(status.relay());
  return is_valid_name(status.name()) && has_valid_topology(status) &&
         std::cmp_less_equal(std::max(status.peers_size(), status.links_size()), kMaxPeers) &&
         are_measures({status.work_per_step(), status.wait_per_step(), status.seconds_waiting(),
                       status.disagreement()}) &&
         std::ranges::all_of(status.links(), is_valid_link) &&
         std::ranges::all_of(status.peers(), is_valid_peer);
}

}  // namespace

Packet write_statuses(const std::vector<Status>& statuses) {
  Packet packet;
  packet.header.mutable_reply();
  for (const Status& it : statuses) packet.payload.push_back(to_bytes(it.SerializeAsString()));
  return packet;
}

std::vector<Status> read_statuses(const Packet& packet) {
  std::vector<Status> statuses;
  const auto read = [&](const Bytes& part) {
    Status& it = statuses.emplace_back();
    return it.ParseFromArray(part.data(), static_cast<int>(part.size())) && is_valid(it);
  };
  if (!packet.header.has_reply() || packet.payload.empty() ||
      !std::ranges::all_of(packet.payload, read)) {
    throw BadFrame("a malformed reply");
  }
  return statuses;
}

void set_topology(Status& status, const Topology& topology) {
  status.set_size(topology.names.size());
  status.set_run(topology.run);
  status.set_relay(write_address(topology.relay.value_or(Address())));
  status.set_rotation(static_cast<Status::Rotation>(topology.graph.rotation));
  for (const auto& [a, b] : topology.graph.edges()) {
    status.add_edges(a);
    status.add_edges(b);
  }
  for (const auto& [edge, weight] : topology.graph.weights) status.add_weights(weight);
}

Topology topology_in(const Status& status) {
  Topology topology{.run = status.run()};
  if (status.size() == 0) return topology;
  if (!status.relay().empty()) topology.relay = read_address(status.relay());
  for (int rank = 0; std::cmp_less(rank, status.size()); ++rank) {
    topology.names.push_back(status.peers(rank).name());
    topology.addresses.push_back(read_address(status.peers(rank).address()));
  }
  std::vector<Edge> edges(status.edges_size() / 2);
  for (int i = 0; i < std::ssize(edges); ++i)
    edges[i] = {status.edges(2 * i), status.edges(2 * i + 1)};
  topology.graph = Graph(status.size(), edges);
  topology.graph.rotation = static_cast<Rotation>(status.rotation());
  for (int i = 0; i < status.weights_size(); ++i)
    topology.graph.weights[edges[i]] = status.weights(i);
  return topology;
}

}  // namespace rumor
