#pragma once

#include <rumor/peer.h>
#include <sys/types.h>

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/discovery.h"
#include "runtime/engine.h"
#include "runtime/transport.h"

namespace rumor {

class Mesh;

/// Joins an engine to the network and to the user's thread.
///
/// One mutex guards the protocol's state. The event loop takes it to deliver a message, and the
/// user's thread to begin a call or finish a task. Tasks run on the user's thread without it, so
/// heartbeats and frames never wait for arithmetic.
class Peer::Session {
 public:
  /// Returns once the peer has started.
  Session(const std::vector<TensorView>& tensors, const Options& options);
  ~Session();

  const Placement& placement() const { return placement_; }
  const Layout& layout() const { return schedule_.layout(); }
  Stats stats() const;

  Outcome call(std::optional<Call> call);
  void rebind(const std::vector<TensorView>& tensors);
  void use_stream(void* stream);
  /// Leaves, or with a reason aborts.
  void end(const std::optional<std::string>& reason);

  /// Whether this is a forked copy, which has none of the threads.
  bool is_forked() const;
  /// Whether an exception that was thrown since the start is on its way.
  bool is_unwinding() const { return std::uncaught_exceptions() > exceptions_at_start_; }

 private:
  using Lock = std::unique_lock<std::mutex>;
  class Turn;

  void connect();
  void on_message(Rank from, Message message);
  void drive(Lock& lock, std::optional<Call> call);
  void run_to_idle(Lock& lock);
  void wait(Lock& lock);

  void flush();
  void fail(std::exception_ptr failure, const std::string& news);
  void fail_with(const Violation& violation);
  void disconnect(Lock& lock, std::optional<Seconds> patience);

  const Rules rules_;
  const std::function<bool()> interrupted_;
  const Schedule schedule_;
  const Placement placement_;
  const Log log_;
  const pid_t process_;
  const int exceptions_at_start_ = std::uncaught_exceptions();
  ThreadPool threads_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  Engine engine_;
  bool connected_ = false;
  bool started_ = false;
  std::optional<std::thread::id> caller_;
  std::exception_ptr failure_;  // What every later call throws.
  std::chrono::steady_clock::time_point last_poll_;
  Seconds waited_{0};
  Overhead overhead_;
  std::unique_ptr<Mesh> mesh_;
};

}  // namespace rumor
