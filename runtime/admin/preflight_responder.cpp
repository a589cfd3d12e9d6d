#include "runtime/admin/preflight_responder.h"

#include "runtime/admin/status_wire.h"
#include "runtime/grpc/request_reply.h"

namespace rumor {
namespace {

Status preflight_status(const ClusterSpec& cluster) {
  const Topology& topology = cluster.topology;
  Status status{.name = cluster.name, .is_preflight = true, .topology = topology};
  for (Rank rank = 0; rank < topology.names.size(); ++rank) {
    status.peers.push_back({topology.names[rank], topology.addresses[rank]});
  }
  return status;
}

}  // namespace

PreflightResponder::PreflightResponder(const ClusterSpec& cluster)
    : status_(preflight_status(cluster)) {
  const RunFingerprint fingerprint(cluster.topology, ValidatedOptions({}), Layout({}));
  const auto answer = [this](LinkId /*link*/, const std::string& /*caller*/,
                             const Packet& request) {
    const std::string& asker = request.header.request().asker();
    if (asker != status_.name && std::ranges::count(status_.topology->names, asker) > 0)
      askers_.insert(asker);
    return write_status(status_);
  };
  server_ = std::make_unique<RequestReply>(
      LinkSettings{{cluster.credentials.token, fingerprint},
                   cluster.credentials.tls,
                   kListLimits,
                   Seconds(10)},
      Hello{cluster.name, 1}, cluster.listen, cluster.topology.names.size(),
      RequestReply::Handlers{
          .objection = [](const Hello& /*peer*/) { return "only `rumor check` runs there yet"; },
          .on_request = answer});
}

PreflightResponder::~PreflightResponder() {
  server_->drain(kLingerAtStart, [] { return true; }, {});
}

std::size_t PreflightResponder::askers() const {
  return server_->locked([this] { return askers_.size(); });
}

}  // namespace rumor
