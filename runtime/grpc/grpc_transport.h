#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "runtime/admin/status_reporter.h"
#include "runtime/discovery/discovery.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/peer/engine.h"

namespace rumor {

/// An engine's real network. It sends the engine's messages over a ConnectionManager, and feeds the
/// engine what arrives. It takes `mutex` for every input to the engine, and then notifies
/// `changed`. Call its methods with the mutex held.
class GrpcTransport : public Transport, private LinkOwner {
 public:
  /// The arguments must outlive this.
  GrpcTransport(const EngineContext& context, std::mutex& mutex, std::condition_variable& changed)
      : context_(context), mutex_(mutex), changed_(changed) {}

  /// Starts to listen and to dial. `engine` must last until `disconnect`.
  void connect(const ClusterSpec& cluster, Engine& engine);
  /// Releases the lock while it waits as `ConnectionManager::wait_until_parted` does. Then it drops
  /// the links that remain.
  void disconnect(std::unique_lock<std::mutex>& lock, std::optional<Seconds> patience);
  StatusReporter& reporter() { return reporter_; }

  LinkId dial(const std::string& name, const Address& address) override {
    return manager_->dial(name, address);
  }
  void send(LinkId link, Message message) override;
  void cancel(LinkId link) override { manager_->cancel(link); }

 private:
  Hello hello() override;
  std::optional<std::string> objection(LinkId link, const Hello& hello) override;
  void on_open(LinkId link, const Hello& hello, bool dialed) override;
  void on_packet(LinkId link, Packet packet, bool admin_client) override;
  void on_end(LinkId link, const std::string& name, const LinkEnd& end) override;
  Address address_of(const std::string& name) override;
  void on_resume(const std::string& name, const std::string& cause) override;
  void on_tick(Seconds elapsed) override;
  void on_error(const std::string& error) override;
  void feed(const std::function<void()>& input);

  const EngineContext& context_;
  std::mutex& mutex_;
  std::condition_variable& changed_;
  Engine* engine_ = nullptr;
  std::optional<Log> log_;
  Overhead overhead_;
  StatusReporter reporter_{overhead_};
  std::unique_ptr<ConnectionManager> manager_;
};

}  // namespace rumor
