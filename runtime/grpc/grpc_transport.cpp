#include "runtime/grpc/grpc_transport.h"

#include <rumor/error.h>

#include "algorithms/node/validation.h"
#include "core/util/text.h"
#include "runtime/grpc/wire.h"
#include "runtime/util/unlocked.h"

namespace rumor {

void GrpcTransport::connect(const ClusterSpec& cluster, Engine& engine) {
  engine_ = &engine;
  log_.emplace(cluster.name);
  const bool is_reachable = cluster.listen || cluster.topology.relay;
  if (!is_reachable && !cluster.join && cluster.topology.names.size() == 1) return;
  LinkSettings settings{{cluster.credentials.token,
                         RunFingerprint(cluster.topology, context_.options, context_.layout())},
                        cluster.credentials.tls,
                        payload_limits(context_),
                        Seconds(context_.options.failure_timeout),
                        std::ranges::all_of(cluster.topology.addresses, &Address::is_loopback),
                        /*resumes=*/true,
                        cluster.credentials.relay,
                        cluster.name};
  manager_ = std::make_unique<ConnectionManager>(std::move(settings), cluster.listen,
                                                 engine.node().member_list().self().links.size(),
                                                 overhead_, static_cast<LinkOwner&>(*this));
  engine.connections().flush();
}

void GrpcTransport::disconnect(std::unique_lock<std::mutex>& lock,
                               std::optional<Seconds> patience) {
  if (!manager_) return;
  const auto all_told = [this] {
    const std::scoped_lock inner(mutex_);
    return !engine_->node().membership().must_report_failure();
  };
  {
    const Unlocked unlocked(lock);
    manager_->wait_until_parted(patience, all_told, context_.options.interrupted);
  }
  std::unique_ptr<ConnectionManager> manager = std::move(manager_);
  const Unlocked unlocked(lock);
  manager.reset();
}

// The lock is held here, which keeps the messages from the two threads in order.
void GrpcTransport::send(LinkId link, Message message) { manager_->send(link, to_packet(message)); }

Hello GrpcTransport::hello() {
  const std::scoped_lock lock(mutex_);
  return engine_->node().membership().hello();
}

std::optional<std::string> GrpcTransport::objection(LinkId link, const Hello& hello) {
  const std::scoped_lock lock(mutex_);
  return engine_->connections().objection(link, hello);
}

void GrpcTransport::on_open(LinkId link, const Hello& hello, bool /*dialed*/) {
  feed([&] { engine_->connections().on_open(link, hello); });
}

void GrpcTransport::on_packet(LinkId link, Packet packet, bool admin_client) {
  if (admin_client) {
    if (!packet.header.has_request()) throw BadFrame("a message that is not a request");
    return feed(
        [&] { manager_->send_last(link, reporter_.answer(*engine_, packet.header.request())); });
  }
  if (packet.header.has_reply())
    return feed([&] { reporter_.keep_proxied(*engine_, link, packet); });
  const Seconds transfer(packet.seconds);
  // Validation reads the whole payload, so it runs without the lock.
  Message message = to_message(std::move(packet));
  const std::optional<std::string> error = validate(context_, message);
  feed([&] {
    reporter_.timings().add_transfer(transfer);
    engine_->connections().on_message(link, std::move(message), error);
  });
}

void GrpcTransport::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  feed([&] { engine_->connections().on_end(link, name, end); });
}

Address GrpcTransport::address_of(const std::string& name) {
  const std::scoped_lock lock(mutex_);
  const MemberList& members = engine_->node().member_list();
  return members.address(members.topology().id_of(name));
}

void GrpcTransport::on_resume(const std::string& name, const std::string& cause) {
  log_->info(cat("resumed the link to ", quote(name), " with nothing lost (", cause, ")"));
}

void GrpcTransport::on_tick(Seconds elapsed) {
  feed([&] {
    engine_->tick(elapsed.count());
    const std::optional<Packet> status = reporter_.tick(*engine_, elapsed);
    for (const auto& [id, connection] : engine_->connections().open()) {
      if (const auto seconds = manager_->round_trip(connection.link))
        reporter_.timings().round_trips[id] = *seconds;
      if (status) manager_->send(connection.link, *status);
    }
  });
}

void GrpcTransport::on_error(const std::string& error) {
  feed([&] {
    const std::string reason =
        cat("peer ", quote(engine_->node().member_list().self().name), " failed: ", error);
    engine_->fail(std::make_exception_ptr(Error(reason)), reason);
  });
}

void GrpcTransport::feed(const std::function<void()>& input) {
  const std::scoped_lock lock(mutex_);
  if (!manager_) return;
  input();
  changed_.notify_all();
}

}  // namespace rumor
