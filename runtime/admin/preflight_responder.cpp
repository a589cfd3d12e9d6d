#include "runtime/admin/preflight_responder.h"

#include <mutex>
#include <set>

#include "runtime/admin/status.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/grpc/wire.h"

namespace rumor {

class PreflightResponder::Answerer final : public ConnectionManager::Owner {
 public:
  explicit Answerer(const ClusterSpec& cluster)
      : status_{.name = cluster.name, .is_preflight = true, .topology = cluster.topology} {
    const Topology& topology = cluster.topology;
    for (Rank rank = 0; rank < topology.names.size(); ++rank) {
      status_.peers.push_back({topology.names[rank], topology.addresses[rank]});
    }
    const std::scoped_lock lock(mutex_);
    manager_.emplace(LinkSettings{{cluster.credentials.token,
                                   RunFingerprint(topology, ValidatedOptions({}), Layout({}))},
                                  cluster.credentials.tls,
                                  kListLimits,
                                  Seconds(10)},
                     cluster.listen, topology.names.size(), overhead_, *this);
  }

  // The last asker has yet to get its reply.
  ~Answerer() override { manager_->wait_until_parted(kLingerAtStart, {}, {}); }

  std::size_t askers() {
    const std::scoped_lock lock(mutex_);
    return askers_.size();
  }

 private:
  Hello hello() override { return {status_.name, 1}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*other*/) override {
    return "only `rumor check` runs there yet";
  }
  void on_open(LinkId /*link*/, const Hello& /*other*/) override {}
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& /*end*/) override {}
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& /*error*/) override {}

  void on_packet(LinkId link, Packet packet, bool /*admin_client*/) override {
    const std::string& asker = packet.header.request().asker();
    const std::scoped_lock lock(mutex_);
    manager_->send(link, write_status(status_));
    manager_->send(link, to_packet(Leave{}));
    if (asker != status_.name && std::ranges::count(status_.topology->names, asker) > 0) {
      askers_.insert(asker);
    }
  }

  Status status_;
  std::mutex mutex_;
  std::set<std::string> askers_;
  Overhead overhead_;
  std::optional<ConnectionManager> manager_;
};

PreflightResponder::PreflightResponder(const ClusterSpec& cluster)
    : answerer_(std::make_unique<Answerer>(cluster)) {}
PreflightResponder::~PreflightResponder() = default;

std::size_t PreflightResponder::askers() const { return answerer_->askers(); }

}  // namespace rumor
