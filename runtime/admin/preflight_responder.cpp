#include "runtime/admin/preflight_responder.h"

#include <mutex>
#include <set>

#include "runtime/grpc/connection_manager.h"
#include "runtime/admin/status.h"
#include "runtime/grpc/wire.h"

namespace rumor {

class StandIn::Answerer final : public Mesh::Owner {
 public:
  explicit Answerer(const Placement& placement)
      : status_{.name = placement.name, .stands_in = true, .topology = placement.topology} {
    const Topology& topology = placement.topology;
    for (Rank rank = 0; rank < topology.names.size(); ++rank) {
      status_.peers.push_back({topology.names[rank], topology.addresses[rank]});
    }
    const std::scoped_lock lock(mutex_);
    mesh_.emplace(
        LinkSettings{{placement.credentials.token, Terms(topology, Rules({}), Layout({}))},
                     placement.credentials.tls,
                     kListLimits,
                     Seconds(10)},
        placement.listen, topology.names.size(), overhead_, *this);
  }

  // The last asker has yet to get its reply.
  ~Answerer() override { mesh_->wait_until_parted(kLingerAtStart, {}, {}); }

  std::size_t askers() {
    const std::scoped_lock lock(mutex_);
    return askers_.size();
  }

 private:
  Greeting greeting() override { return {status_.name, 1}; }
  std::optional<std::string> objection(LinkId /*link*/, const Greeting& /*other*/) override {
    return "only `rumor check` runs there yet";
  }
  void on_open(LinkId /*link*/, const Greeting& /*other*/) override {}
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& /*end*/) override {}
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& /*error*/) override {}

  void on_packet(LinkId link, Packet packet, bool /*guest*/) override {
    const std::string& asker = packet.header.request().asker();
    const std::scoped_lock lock(mutex_);
    mesh_->send(link, write_status(status_));
    mesh_->send(link, to_packet(Leave{}));
    if (asker != status_.name && std::ranges::count(status_.topology->names, asker) > 0) {
      askers_.insert(asker);
    }
  }

  Status status_;
  std::mutex mutex_;
  std::set<std::string> askers_;
  Overhead overhead_;
  std::optional<Mesh> mesh_;
};

StandIn::StandIn(const Placement& placement) : answerer_(std::make_unique<Answerer>(placement)) {}
StandIn::~StandIn() = default;

std::size_t StandIn::askers() const { return answerer_->askers(); }

}  // namespace rumor
