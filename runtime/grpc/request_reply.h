#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <mutex>

#include "runtime/grpc/connection_manager.h"

namespace rumor {

/// Short links that carry one request and one reply. `rumor status`, `rumor stop`, `rumor check`,
/// joining and the rendezvous all use them. One object can both call and listen.
///
/// The handlers run on the event loop, with the object's lock held. So state that only handlers and
/// `wait`'s condition touch needs no other lock. Declare the object after that state.
class RequestReply : private LinkOwner {
 public:
  struct Handlers {
    /// Why the link from that peer must not open now, if there is a reason.
    std::function<std::optional<std::string>(const Hello& caller)> objection = [](auto&) {
      return std::nullopt;
    };
    /// Makes the request for a call whose link has just opened.
    std::function<Packet(LinkId)> make_request{};
    /// Returns the reply, or nothing in order to call `reply` later. `caller` is empty for a
    /// command, which is not a peer. This and `on_reply` may throw BadFrame.
    std::function<std::optional<Packet>(LinkId, const std::string& caller, const Packet&)>
        on_request{};
    std::function<void(LinkId, const Packet&)> on_reply{};
    /// A link has failed to open, or has ended before this end got or refused its reply.
    std::function<void(LinkId, const std::string& name, const LinkEnd&)> on_end =
        [](const auto&...) {};
    std::function<void(Seconds elapsed)> on_tick = [](Seconds) {};
  };

  /// `callers` is how many peers are expected to call at once. Throws InvalidArgument if it cannot
  /// listen.
  RequestReply(LinkSettings settings, Hello self, const std::optional<Address>& listen,
               std::size_t callers, Handlers handlers);

  /// Dials a peer, as `ConnectionManager::dial` does.
  LinkId call(const Contact& peer) { return manager_->dial(peer.name, peer.address); }
  void reply(LinkId link, Packet packet) { manager_->send_last(link, std::move(packet)); }
  /// Ends a link. The other end gets `reason`, as a refusal.
  void refuse(LinkId link, const std::string& reason) { manager_->abort(link, reason); }

  /// Runs `action` with the lock held, and returns its result.
  auto locked(const auto& action) {
    const std::scoped_lock lock(mutex_);
    return action();
  }
  /// Waits until `done` returns true. Throws Interrupted, or Error if a handler has thrown.
  void wait(const std::function<bool()>& done, const std::function<bool()>& interrupted);
  /// Waits until the replies and refusals have arrived, as `ConnectionManager::wait_until_parted`
  /// does.
  void drain(std::optional<Seconds> patience, const std::function<bool()>& done,
             const std::function<bool()>& interrupted) {
    manager_->wait_until_parted(patience, [&] { return locked(done); }, interrupted);
  }

 private:
  Hello hello() override { return self_; }
  std::optional<std::string> objection(LinkId link, const Hello& hello) override;
  void on_open(LinkId link, const Hello& hello, bool dialed) override;
  void on_packet(LinkId link, Packet packet, bool admin_client) override;
  void on_end(LinkId link, const std::string& name, const LinkEnd& end) override;
  void on_tick(Seconds elapsed) override;
  void on_error(const std::string& error) override;
  void handle(const std::function<void()>& action);

  const Hello self_;
  const Handlers handlers_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::map<LinkId, std::optional<std::string>>
      open_;  // The caller's name, or none for our own call.
  std::optional<std::string> error_;
  Overhead overhead_;
  std::optional<ConnectionManager> manager_;
};

}  // namespace rumor
