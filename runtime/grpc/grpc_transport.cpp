#include "runtime/grpc/grpc_transport.h"

#include <rumor/error.h>

#include "algorithms/node/validation.h"
#include "core/util/text.h"
#include "runtime/grpc/wire.h"
#include "runtime/util/unlocked.h"

namespace rumor {
namespace {

constexpr double kLeastHeadSeconds = 0.01;
constexpr Seconds kWordPeriod{1};

}  // namespace

void GrpcTransport::connect(const ClusterSpec& cluster, const EngineContext& context,
                            Engine& engine) {
  schedule_ = &context.schedule;
  engine_ = &engine;
  heads_.emplace(*schedule_, overhead_);
  if (!cluster.listen && !cluster.join && cluster.topology.names.size() == 1) return;
  LinkSettings settings{{cluster.credentials.token,
                         RunFingerprint(cluster.topology, context.options, schedule_->layout())},
                        cluster.credentials.tls,
                        payload_limits(*schedule_),
                        Seconds(context.options.failure_timeout),
                        std::ranges::all_of(cluster.topology.addresses, &Address::is_loopback)};
  manager_ = std::make_unique<ConnectionManager>(
      std::move(settings), cluster.listen, engine.node().member_list().self().links.size(),
      overhead_, static_cast<ConnectionManager::Owner&>(*this));
  engine.connections().flush();
}

void GrpcTransport::disconnect(std::unique_lock<std::mutex>& lock, std::optional<Seconds> patience,
                               const std::function<bool()>& interrupted) {
  if (!manager_) return;
  const auto all_told = [this] {
    const std::scoped_lock inner(mutex_);
    return !engine_->node().membership().must_report_failure();
  };
  {
    const Unlocked unlocked(lock);
    manager_->wait_until_parted(patience, all_told, interrupted);
  }
  std::unique_ptr<ConnectionManager> manager = std::move(manager_);
  const Unlocked unlocked(lock);
  manager.reset();
}

Status GrpcTransport::status(const Engine& engine) const {
  Status status = status_of(engine, timings_);
  status.bytes_sent += overhead_.sent;
  status.bytes_received += overhead_.received;
  status.peers = list_members(engine.node().member_list());
  return status;
}

bool GrpcTransport::send_ahead(std::unique_lock<std::mutex>& lock) {
  const GossipRounds& rounds = engine_->node().rounds();
  if (!manager_ || foreseen_round_ > rounds.clock().round) return false;
  std::optional<RoundTask> task = rounds.predict_diff();
  if (!task) return false;
  const bool needs_inputs = schedule_->interval_of(task->mix) == 1;
  std::vector<LinkId> links;
  for (NeighbourRound& input : task->inputs) {
    const auto connection = engine_->connections().open().find(input.neighbour);
    if (connection == engine_->connections().open().end()) return false;
    links.push_back(connection->second.link);
    if (!needs_inputs || !input.backlog.empty()) continue;
    const Publication* head = heads_->head_on(links.back());
    // Where the rest is about to follow, there is nothing to gain.
    if (head == nullptr || head->seconds < kLeastHeadSeconds) return false;
    input.backlog = {*head};
  }
  if (!needs_inputs) task->inputs.clear();
  foreseen_round_ = task->publish->round;
  Payload head;
  {
    const Unlocked unlocked(lock);
    head = engine_->executor().predict_diff(*task);
  }
  for (const LinkId link : links) {
    if (!head.empty() && engine_->connections().is_open(link)) {
      manager_->send(link, heads_->send_head(link, *task->publish, head));
    }
  }
  return true;
}

LinkId GrpcTransport::dial(const std::string& name, const Address& address) {
  return manager_->dial(name, address);
}

// Posting with the lock held keeps messages from the two threads in order.
void GrpcTransport::send(LinkId link, Message message) {
  for (Packet& packet : heads_->send(link, message)) manager_->send(link, std::move(packet));
  if (std::holds_alternative<Leave>(message)) forget(link);
}

void GrpcTransport::cancel(LinkId link) {
  forget(link);
  manager_->cancel(link);
}

Hello GrpcTransport::hello() {
  const std::scoped_lock lock(mutex_);
  return engine_->node().membership().hello();
}

std::optional<std::string> GrpcTransport::objection(LinkId link, const Hello& hello) {
  const std::scoped_lock lock(mutex_);
  return engine_->connections().objection(link, hello);
}

void GrpcTransport::on_open(LinkId link, const Hello& hello) {
  feed([&] { engine_->connections().on_open(link, hello); });
}

void GrpcTransport::on_packet(LinkId link, Packet packet, bool admin_client) {
  if (admin_client && !packet.header.has_request())
    throw BadFrame("a message that is not a request");
  if (admin_client) return feed([&] { answer(link, packet.header.request()); });
  std::optional<Packet> whole;
  {
    const std::scoped_lock lock(mutex_);
    if (!engine_->connections().is_open(link)) return;
    if (packet.header.has_reply()) return keep_proxied_status(link, packet);
    if (packet.header.has_leave()) forget(link);
    whole = heads_->receive(link, std::move(packet));
  }
  if (!whole) return changed_.notify_all();
  Message message = to_message(std::move(*whole));
  const std::optional<std::string> error = validate(*schedule_, message);
  feed([&] { engine_->connections().on_message(link, std::move(message), error); });
}

void GrpcTransport::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  feed([&] {
    forget(link);
    engine_->connections().on_end(link, name, end);
  });
}

void GrpcTransport::on_tick(Seconds elapsed) {
  feed([&] {
    engine_->tick(elapsed.count());
    since_word_ += elapsed;
    const bool tells = engine_->node().member_list().self().dial_only && since_word_ >= kWordPeriod;
    const Packet word = tells ? write_status(status_of(*engine_, timings_)) : Packet();
    if (tells) since_word_ = {};
    for (const auto& [id, connection] : engine_->connections().open()) {
      if (const auto seconds = manager_->round_trip(connection.link))
        timings_.round_trips[id] = *seconds;
      if (tells) manager_->send(connection.link, word);
    }
  });
}

void GrpcTransport::on_error(const std::string& error) {
  feed([&] {
    const std::string reason =
        cat("peer ", quote(engine_->node().member_list().self().name), " failed: ", error);
    engine_->fail(std::make_exception_ptr(PeerFailure(reason)), reason);
  });
}

void GrpcTransport::answer(LinkId link, const wire::Request& request) {
  if (request.stop()) engine_->halt();
  Status reply = status(*engine_);
  if (request.topology()) reply.topology = engine_->node().member_list().topology();
  for (const auto& [connection, proxied_status] : proxied_) reply.proxied.push_back(proxied_status);
  manager_->send(link, write_status(reply));
  manager_->send(link, to_packet(Leave{}));
}

// A neighbour speaks only for itself.
void GrpcTransport::keep_proxied_status(LinkId link, const Packet& packet) {
  Status word = read_status(packet);
  for (const auto& [id, connection] : engine_->connections().open()) {
    if (connection.link == link && connection.name != word.name)
      throw BadFrame("another peer's status");
  }
  proxied_[link] = std::move(word);
}

void GrpcTransport::forget(LinkId link) {
  heads_->on_end(link);
  proxied_.erase(link);
}

void GrpcTransport::feed(const std::function<void()>& input) {
  const std::scoped_lock lock(mutex_);
  if (!manager_) return;
  input();
  changed_.notify_all();
}

}  // namespace rumor
