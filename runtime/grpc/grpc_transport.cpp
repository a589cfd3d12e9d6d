#include "runtime/grpc/grpc_transport.h"

#include <rumor/error.h>

#include "algorithms/node/validation.h"
#include "core/util/text.h"
#include "runtime/util/unlocked.h"
#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

constexpr double kLeastHeadSeconds = 0.01;
constexpr Seconds kWordPeriod{1};

}  // namespace

void Exchange::connect(const Placement& placement, const Groundwork& groundwork, Engine& engine) {
  schedule_ = &groundwork.schedule;
  engine_ = &engine;
  heads_.emplace(*schedule_, overhead_);
  if (!placement.listen && !placement.join && placement.topology.names.size() == 1) return;
  LinkSettings settings{{placement.credentials.token,
                         Terms(placement.topology, groundwork.rules, schedule_->layout())},
                        placement.credentials.tls,
                        payload_limits(*schedule_),
                        Seconds(groundwork.rules.failure_timeout),
                        std::ranges::all_of(placement.topology.addresses, &Address::is_loopback)};
  mesh_ = std::make_unique<Mesh>(std::move(settings), placement.listen,
                                 engine.node().roster().self().links.size(), overhead_,
                                 static_cast<Mesh::Owner&>(*this));
  engine.switchboard().flush();
}

void Exchange::disconnect(std::unique_lock<std::mutex>& lock, std::optional<Seconds> patience,
                          const std::function<bool()>& interrupted) {
  if (!mesh_) return;
  const auto all_told = [this] {
    const std::scoped_lock inner(mutex_);
    return !engine_->node().membership().owes_word();
  };
  {
    const Unlocked unlocked(lock);
    mesh_->wait_until_parted(patience, all_told, interrupted);
  }
  std::unique_ptr<Mesh> mesh = std::move(mesh_);
  const Unlocked unlocked(lock);
  mesh.reset();
}

Status Exchange::status(const Engine& engine) const {
  Status status = status_of(engine, vitals_);
  status.bytes_sent += overhead_.sent;
  status.bytes_received += overhead_.received;
  status.peers = list_members(engine.node().roster());
  return status;
}

bool Exchange::send_ahead(std::unique_lock<std::mutex>& lock) {
  const Rounds& rounds = engine_->node().rounds();
  if (!mesh_ || foreseen_round_ > rounds.clock().round) return false;
  std::optional<RoundTask> task = rounds.foresee();
  if (!task) return false;
  const bool needs_inputs = schedule_->interval_of(task->mix) == 1;
  std::vector<LinkId> links;
  for (NeighbourRound& input : task->inputs) {
    const auto line = engine_->switchboard().lines().find(input.neighbour);
    if (line == engine_->switchboard().lines().end()) return false;
    links.push_back(line->second.link);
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
    head = engine_->worker().foresee(*task);
  }
  for (const LinkId link : links) {
    if (!head.empty() && engine_->switchboard().is_open(link)) {
      mesh_->send(link, heads_->send_head(link, *task->publish, head));
    }
  }
  return true;
}

LinkId Exchange::dial(const std::string& name, const Address& address) {
  return mesh_->dial(name, address);
}

// Posting with the lock held keeps messages from the two threads in order.
void Exchange::send(LinkId link, Message message) {
  for (Packet& packet : heads_->send(link, message)) mesh_->send(link, std::move(packet));
  if (std::holds_alternative<Leave>(message)) forget(link);
}

void Exchange::cancel(LinkId link) {
  forget(link);
  mesh_->cancel(link);
}

Greeting Exchange::greeting() {
  const std::scoped_lock lock(mutex_);
  return engine_->node().membership().greeting();
}

std::optional<std::string> Exchange::objection(LinkId link, const Greeting& greeting) {
  const std::scoped_lock lock(mutex_);
  return engine_->switchboard().objection(link, greeting);
}

void Exchange::on_open(LinkId link, const Greeting& greeting) {
  feed([&] { engine_->switchboard().on_open(link, greeting); });
}

void Exchange::on_packet(LinkId link, Packet packet, bool guest) {
  if (guest && !packet.header.has_request()) throw BadFrame("a message that is not a request");
  if (guest) return feed([&] { answer(link, packet.header.request()); });
  std::optional<Packet> whole;
  {
    const std::scoped_lock lock(mutex_);
    if (!engine_->switchboard().is_open(link)) return;
    if (packet.header.has_reply()) return keep_word_of_ward(link, packet);
    if (packet.header.has_leave()) forget(link);
    whole = heads_->receive(link, std::move(packet));
  }
  if (!whole) return changed_.notify_all();
  Message message = to_message(std::move(*whole));
  const std::optional<std::string> verdict = screen(*schedule_, message);
  feed([&] { engine_->switchboard().on_message(link, std::move(message), verdict); });
}

void Exchange::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  feed([&] {
    forget(link);
    engine_->switchboard().on_end(link, name, end);
  });
}

void Exchange::on_tick(Seconds elapsed) {
  feed([&] {
    engine_->tick(elapsed.count());
    since_word_ += elapsed;
    const bool tells = engine_->node().roster().self().dial_only && since_word_ >= kWordPeriod;
    const Packet word = tells ? write_status(status_of(*engine_, vitals_)) : Packet();
    if (tells) since_word_ = {};
    for (const auto& [id, line] : engine_->switchboard().lines()) {
      if (const auto seconds = mesh_->round_trip(line.link)) vitals_.round_trips[id] = *seconds;
      if (tells) mesh_->send(line.link, word);
    }
  });
}

void Exchange::on_error(const std::string& error) {
  feed([&] {
    const std::string reason =
        cat("peer ", quote(engine_->node().roster().self().name), " failed: ", error);
    engine_->fail(std::make_exception_ptr(PeerFailure(reason)), reason);
  });
}

void Exchange::answer(LinkId link, const wire::Request& request) {
  if (request.stop()) engine_->halt();
  Status reply = status(*engine_);
  if (request.topology()) reply.topology = engine_->node().roster().topology();
  for (const auto& [line, ward] : wards_) reply.wards.push_back(ward);
  mesh_->send(link, write_status(reply));
  mesh_->send(link, to_packet(Leave{}));
}

// A neighbour speaks only for itself.
void Exchange::keep_word_of_ward(LinkId link, const Packet& packet) {
  Status word = read_status(packet);
  for (const auto& [id, line] : engine_->switchboard().lines()) {
    if (line.link == link && line.name != word.name) throw BadFrame("another peer's status");
  }
  wards_[link] = std::move(word);
}

void Exchange::forget(LinkId link) {
  heads_->on_end(link);
  wards_.erase(link);
}

void Exchange::feed(const std::function<void()>& input) {
  const std::scoped_lock lock(mutex_);
  if (!mesh_) return;
  input();
  changed_.notify_all();
}

}  // namespace rumor
