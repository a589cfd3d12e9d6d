#include "runtime/exchange.h"

#include <rumor/error.h>

#include "algorithms/screen.h"
#include "core/text.h"
#include "runtime/status.h"
#include "runtime/unlocked.h"
#include "runtime/wire.h"

namespace rumor {

void Exchange::connect(const Placement& placement, const Groundwork& groundwork, Engine& engine) {
  schedule_ = &groundwork.schedule;
  engine_ = &engine;
  if (!placement.listen && !placement.join && placement.topology.names.size() == 1) return;
  LinkSettings settings{{placement.credentials.token,
                         Terms(placement.topology, groundwork.rules, schedule_->layout())},
                        placement.credentials.tls,
                        payload_limits(*schedule_),
                        Seconds(groundwork.rules.failure_timeout)};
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

LinkId Exchange::dial(const std::string& name, const Address& address) {
  return mesh_->dial(name, address);
}

// Posting with the lock held keeps messages from the two threads in order.
void Exchange::send(LinkId link, Message message) { mesh_->send(link, to_packet(message)); }

void Exchange::cancel(LinkId link) { mesh_->cancel(link); }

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
  if (!guest) {
    Message message = to_message(std::move(packet));
    const std::optional<std::string> verdict = screen(*schedule_, message);
    return feed([&] { engine_->switchboard().on_message(link, std::move(message), verdict); });
  }
  if (!packet.header.has_request()) throw BadFrame("a message that is not a request");
  const wire::Request& request = packet.header.request();
  feed([&] {
    if (request.stop()) engine_->halt();
    mesh_->send(link, write_status(engine_->node(), request.topology()));
    mesh_->send(link, to_packet(Leave{}));
  });
}

void Exchange::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  feed([&] { engine_->switchboard().on_end(link, name, end); });
}

void Exchange::on_tick(Seconds elapsed) {
  feed([&] { engine_->tick(elapsed.count()); });
}

void Exchange::on_error(const std::string& error) {
  feed([&] {
    const std::string reason =
        cat("peer ", quote(engine_->node().roster().self().name), " failed: ", error);
    engine_->fail(std::make_exception_ptr(PeerFailure(reason)), reason);
  });
}

void Exchange::feed(const std::function<void()>& input) {
  const std::scoped_lock lock(mutex_);
  if (!mesh_) return;
  input();
  changed_.notify_all();
}

}  // namespace rumor
