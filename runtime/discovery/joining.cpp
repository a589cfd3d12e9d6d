#include "runtime/discovery/joining.h"

#include <rumor/error.h>

#include <thread>

#include "core/util/text.h"
#include "runtime/admin/admin_client.h"
#include "runtime/util/log.h"

namespace rumor {
namespace {

constexpr Seconds kRetryPause{0.1};
constexpr Seconds kReportInterval{10};

Status await_run(const ClusterSpec& cluster, const ValidatedOptions& options) {
  const auto start = std::chrono::steady_clock::now();
  const std::string place = cat("the peer at ", cluster.join->text());
  Seconds next_report = kReportInterval;
  while (true) {
    Answer answer = ask({{"", *cluster.join}}, {.topology = true}, cluster.credentials,
                        Seconds(std::min(options.failure_timeout, options.start_timeout)),
                        options.interrupted)[0];
    if (answer.refused) throw PeerFailure(cat("cannot join ", place, ": ", answer.error));
    if (answer.status && answer.status->started() && answer.status->size() > 0)
      return *answer.status;

    const std::string cause = answer.status ? "its run has not started" : answer.error;
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (waited.count() >= options.start_timeout) {
      throw PeerFailure(cat("peer ", quote(cluster.name), " waited ", options.start_timeout,
                            " s to join ", place, ": ", cause, "."));
    }
    if (waited >= next_report) {
      next_report += kReportInterval;
      Log(cluster.name).info(cat("waiting to join ", place, ": ", cause));
    }
    std::this_thread::sleep_for(kRetryPause);
    if (options.interrupted && options.interrupted()) throw Interrupted("interrupted.");
  }
}

}  // namespace

ClusterSpec fetch_topology(ClusterSpec cluster, const ValidatedOptions& options) {
  if (!cluster.join) return cluster;
  const Status status = await_run(cluster, options);
  if (status.name() == cluster.name) {
    throw InvalidArgument(cat("the peer at ", cluster.join->text(), " is named ",
                              quote(status.name()), " too. Give this one another name."));
  }
  if (std::cmp_greater_equal(status.peers_size(), kMaxPeers) &&
      std::ranges::count(status.peers(), cluster.name, &Status::Peer::name) == 0) {
    throw PeerFailure(cat("the run has had ", kMaxPeers, " peers, which is the limit."));
  }
  Topology& topology = cluster.topology = topology_in(status);
  topology.contact = {status.name(), *cluster.join};
  if (topology.relay) topology.relay = as_seen_from(*cluster.join, *topology.relay);
  cluster.credentials.relay = relay_route(topology);
  // The address that has just answered is the one known to work from here.
  for (const auto& [name, address] : {*topology.contact, Contact{cluster.name, cluster.address}}) {
    if (const Rank id = topology.id_of(name); id < topology.names.size())
      topology.addresses[id] = address;
  }
  return cluster;
}

}  // namespace rumor
