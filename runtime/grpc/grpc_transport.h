#pragma once

#include <condition_variable>
#include <memory>
#include <mutex>

#include "runtime/discovery/discovery.h"
#include "runtime/peer/engine.h"
#include "runtime/grpc/speculative_send.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/admin/status.h"

namespace rumor {

/// An engine's real network: carries its messages over a Mesh, feeds it what comes, and answers
/// guests. It takes `mutex` for every input to the engine, and then notifies `changed`.
/// Call its methods with the mutex held.
class Exchange : public Carrier, private Mesh::Owner {
 public:
  Exchange(std::mutex& mutex, std::condition_variable& changed)
      : mutex_(mutex), changed_(changed) {}

  /// Starts to listen and dial. `groundwork` and `engine` must last until `disconnect`.
  void connect(const Placement& placement, const Groundwork& groundwork, Engine& engine);
  /// Waits, without the lock, as Mesh::wait_until_parted does, and drops the links that remain.
  void disconnect(std::unique_lock<std::mutex>& lock, std::optional<Seconds> patience,
                  const std::function<bool()>& interrupted);
  const Overhead& overhead() const { return overhead_; }
  Vitals& vitals() { return vitals_; }
  /// Without its topology and its wards.
  Status status(const Engine& engine) const;
  /// For the caller's thread, when it would wait. Sends the head of the next diff if it can, and
  /// returns whether it let go of the lock to try.
  bool send_ahead(std::unique_lock<std::mutex>& lock);

  LinkId dial(const std::string& name, const Address& address) override;
  void send(LinkId link, Message message) override;
  void cancel(LinkId link) override;

 private:
  Greeting greeting() override;
  std::optional<std::string> objection(LinkId link, const Greeting& greeting) override;
  void on_open(LinkId link, const Greeting& greeting) override;
  void on_packet(LinkId link, Packet packet, bool guest) override;
  void on_end(LinkId link, const std::string& name, const LinkEnd& end) override;
  void on_tick(Seconds elapsed) override;
  void on_error(const std::string& error) override;

  void answer(LinkId link, const wire::Request& request);
  void keep_word_of_ward(LinkId link, const Packet& packet);
  void forget(LinkId link);
  void feed(const std::function<void()>& input);

  std::mutex& mutex_;
  std::condition_variable& changed_;
  const Schedule* schedule_ = nullptr;
  Engine* engine_ = nullptr;
  Overhead overhead_;
  Vitals vitals_;
  std::map<LinkId, Status> wards_;
  Seconds since_word_{0};  // Since a peer that only dials sent its status.
  std::optional<HeadStarts> heads_;
  std::uint64_t foreseen_round_ = 0;
  std::unique_ptr<Mesh> mesh_;
};

}  // namespace rumor
