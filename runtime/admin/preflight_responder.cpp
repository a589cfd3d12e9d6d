#include "runtime/admin/preflight_responder.h"

#include "runtime/admin/status.h"
#include "runtime/grpc/wire.h"

namespace rumor {

PreflightResponder::PreflightResponder(const ClusterSpec& cluster) {
  const Topology& topology = cluster.topology;
  Status status;
  status.set_name(cluster.name);
  status.set_is_preflight(true);
  set_topology(status, topology);
  for (Rank rank = 0; rank < topology.names.size(); ++rank) {
    Status::Peer& peer = *status.add_peers();
    peer.set_name(topology.names[rank]);
    peer.set_address(write_address(topology.addresses[rank]));
  }
  const RunFingerprint fingerprint(topology, ValidatedOptions({}), Layout({}));
  const auto answer = [this, status, names = topology.names](
                          LinkId /*link*/, const std::string& /*caller*/, const Packet& request) {
    const std::string& asker = request.header.request().asker();
    if (asker != status.name() && std::ranges::count(names, asker) > 0) askers_.insert(asker);
    return write_statuses({status});
  };
  server_.emplace(
      LinkSettings{.identity = {cluster.credentials.token, fingerprint},
                   .tls = cluster.credentials.tls,
                   .limits = kListLimits,
                   .failure_timeout = Seconds(10),
                   .relay = cluster.credentials.relay,
                   .name_at_relay = cluster.name},
      Hello{cluster.name, 1}, cluster.listen, topology.names.size(),
      RequestReply::Handlers{
          .objection = [](const Hello& /*peer*/) { return "only `rumor check` runs there yet"; },
          .on_request = answer});
}

}  // namespace rumor
