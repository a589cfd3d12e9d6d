#include "runtime/status.h"

#include "runtime/wire.h"

namespace rumor {
namespace {

void require_sound(bool sound) {
  if (!sound) throw BadFrame("a malformed reply");
}

std::string read_name(const std::string& name) {
  require_sound(is_valid_name(name));
  return name;
}

// A peer can link to a newcomer before it has that one's record, and so its name.
template <typename Names>
std::vector<std::string> read_names(const Names& names) {
  std::vector<std::string> valid;
  std::ranges::copy_if(names, std::back_inserter(valid), is_valid_name);
  return valid;
}

Topology read_topology_in(const wire::Reply& reply, const std::vector<Status::Peer>& peers) {
  require_sound(reply.size() <= peers.size() && reply.edges_size() % 2 == 0 &&
                reply.run().size() <= 1000);
  Topology topology;
  for (Rank rank = 0; rank < reply.size(); ++rank) {
    topology.names.push_back(peers[rank].name);
    topology.addresses.push_back(peers[rank].address);
  }
  std::vector<Edge> edges;
  for (int i = 0; i < reply.edges_size(); i += 2) {
    require_sound(std::max(reply.edges(i), reply.edges(i + 1)) < reply.size());
    edges.emplace_back(reply.edges(i), reply.edges(i + 1));
  }
  topology.graph = Graph(reply.size(), edges);
  topology.run = reply.run();
  return topology;
}

}  // namespace

Packet write_status(const Node& node, bool with_topology) {
  const Roster& roster = node.roster();
  wire::Reply reply;
  reply.set_name(roster.self().name);
  reply.set_started(node.membership().greeting().run != 0);
  reply.set_stopping(node.last_round().has_value());
  reply.set_progress(node.rounds().clock().progress);
  reply.set_round(node.rounds().clock().round);
  for (const Rank id : node.membership().links()) reply.add_links(roster.name(id));
  if (node.rounds().running()) {
    for (const Rank id : node.rounds().awaited()) reply.add_awaited(roster.name(id));
  }
  for (const Rank id : roster.ids()) {
    auto& peer = *reply.add_peers();
    peer.set_name(roster.name(id));
    peer.set_address(write_address(roster.address(id)));
    peer.set_present(roster.is_present(id));
    peer.set_finished(roster.has_finished(id));
  }
  if (with_topology) {
    const Topology& topology = roster.topology();
    reply.set_size(topology.names.size());
    reply.set_run(topology.run);
    for (const auto& [a, b] : topology.graph.edges()) {
      reply.add_edges(a);
      reply.add_edges(b);
    }
  }
  Packet packet{{}, {to_bytes(reply.SerializeAsString())}};
  packet.header.mutable_reply();
  return packet;
}

Status read_status(const Packet& packet) {
  wire::Reply reply;
  require_sound(
      packet.header.has_reply() && packet.payload.size() == 1 &&
      reply.ParseFromArray(packet.payload[0].data(), static_cast<int>(packet.payload[0].size())) &&
      static_cast<std::size_t>(reply.peers_size()) <= kMaxPeers);
  Status status = {read_name(reply.name()),    reply.started(), reply.stopping(),
                   reply.progress(),           reply.round(),   read_names(reply.links()),
                   read_names(reply.awaited())};
  for (const auto& peer : reply.peers()) {
    status.peers.push_back(
        {read_name(peer.name()), read_address(peer.address()), peer.present(), peer.finished()});
  }
  if (reply.size() > 0) status.topology = read_topology_in(reply, status.peers);
  return status;
}

}  // namespace rumor
