#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "runtime/admin/status.h"
#include "runtime/discovery/discovery.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/grpc/speculative_send.h"
#include "runtime/peer/engine.h"

namespace rumor {

/// An engine's real network: carries its messages over a ConnectionManager, feeds it what comes,
/// and answers guests. It takes `mutex` for every input to the engine, and then notifies `changed`.
/// Call its methods with the mutex held.
class GrpcTransport : public Transport, private ConnectionManager::Owner {
 public:
  GrpcTransport(std::mutex& mutex, std::condition_variable& changed)
      : mutex_(mutex), changed_(changed) {}

  /// Starts to listen and dial. `context` and `engine` must last until `disconnect`.
  void connect(const ClusterSpec& cluster, const EngineContext& context, Engine& engine);
  /// Waits, without the lock, as ConnectionManager::wait_until_parted does, and drops the links
  /// that remain.
  void disconnect(std::unique_lock<std::mutex>& lock, std::optional<Seconds> patience,
                  const std::function<bool()>& interrupted);
  const Overhead& overhead() const { return overhead_; }
  StepTimings& timings() { return timings_; }
  /// Without its topology and its wards.
  Status status(const Engine& engine) const;
  /// For the caller's thread, when it would wait. Sends the head of the next diff if it can, and
  /// returns whether it let go of the lock to try.
  bool send_ahead(std::unique_lock<std::mutex>& lock);

  LinkId dial(const std::string& name, const Address& address) override;
  void send(LinkId link, Message message) override;
  void cancel(LinkId link) override;

 private:
  Hello hello() override;
  std::optional<std::string> objection(LinkId link, const Hello& hello) override;
  void on_open(LinkId link, const Hello& hello) override;
  void on_packet(LinkId link, Packet packet, bool admin_client) override;
  void on_end(LinkId link, const std::string& name, const LinkEnd& end) override;
  void on_tick(Seconds elapsed) override;
  void on_error(const std::string& error) override;

  void answer(LinkId link, const wire::Request& request);
  void keep_proxied_status(LinkId link, const Packet& packet);
  void forget(LinkId link);
  void feed(const std::function<void()>& input);

  std::mutex& mutex_;
  std::condition_variable& changed_;
  const Schedule* schedule_ = nullptr;
  Engine* engine_ = nullptr;
  Overhead overhead_;
  StepTimings timings_;
  std::map<LinkId, Status> proxied_;
  Seconds since_word_{0};  // Since a peer that only dials sent its status.
  std::optional<HeadStarts> heads_;
  std::uint64_t foreseen_round_ = 0;
  std::unique_ptr<ConnectionManager> manager_;
};

}  // namespace rumor
