#pragma once

#include <rumor/peer.h>
#include <sys/types.h>

#include <condition_variable>
#include <exception>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "runtime/discovery/discovery.h"
#include "runtime/grpc/event_loop.h"
#include "runtime/peer/task_runner.h"

namespace rumor {

class GrpcTransport;
class MetricsEndpoint;

/// A peer with one fixed list of tensors. It connects an engine to the network and to the user's
/// thread.
///
/// One mutex guards the protocol's state. The event loop takes it to deliver a message, and the
/// user's thread takes it to begin a request or to finish a task. Tasks run without the mutex,
/// so heartbeats and frames never wait for arithmetic.
class Peer::Session {
 public:
  using FindCluster = std::function<ClusterSpec(const ValidatedOptions&)>;

  /// Returns once the peer has started. It calls `find_cluster` after it has checked the rest.
  Session(const std::vector<TensorView>& tensors, const Options& options,
          const FindCluster& find_cluster);
  ~Session();

  const ClusterSpec& cluster() const { return cluster_; }
  const ValidatedOptions& options() const { return options_; }
  const Layout& layout() const { return schedule_.layout(); }
  bool reduces() const { return options_.registry_entry.reduces_gradients; }
  /// The peers' names, by rank. A newcomer comes after all the peers that it found.
  const std::vector<std::string>& names() const { return names_; }
  Stats stats() const;
  /// Returns the names of the peers whose ids `choose` returns.
  std::vector<std::string> name_all(
      const std::function<std::vector<Rank>(const Node&)>& choose) const;
  std::vector<std::string> neighbours() const;
  std::vector<std::string> members() const;

  Outcome call(Request call);
  void halt();
  void report_loss(double loss);
  std::vector<std::byte> save();
  void restore(std::span<const std::byte> bytes);
  /// Runs `use` as one of the user's calls.
  void use_executor(const std::function<void(Executor&)>& use);
  /// Any thread may call these two, even during a call.
  void use_samplers(const std::function<void(Samplers&)>& use);
  /// On a peer that has just joined, waits a moment to hear how far the members have got.
  void await_sampler_reports(const DataSet& data);
  /// Leaves the run: as finished, or as failed if there is a reason.
  void end(const std::optional<std::string>& reason);

  /// Whether this object is in a forked process, which has none of its threads.
  bool is_forked() const;
  bool has_ended() const;

 private:
  using Lock = std::unique_lock<std::mutex>;
  class CallGuard;

  Lock enter() const;
  void drive(Lock& lock, std::optional<Request> call);
  void throw_if_ended() const;
  void end_last_step(Lock& lock);
  void fail(const std::exception& error);
  void run_to_idle(Lock& lock, bool is_step);
  void wait(Lock& lock, bool is_step);
  void refuse_if_ahead_of_quorum(std::uint64_t saved) const;
  void advise_on_slow_links();
  void report_wait(Seconds waited) const;

  const ValidatedOptions options_;
  const Schedule schedule_;
  const ClusterSpec cluster_;
  const Log log_;
  const pid_t process_;
  ThreadPool threads_;
  const EngineContext context_;
  std::vector<std::string> names_;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::unique_ptr<GrpcTransport> transport_;
  Engine engine_;
  TaskRunner tasks_{engine_, mutex_, changed_, std::bind_front(&Session::fail, this)};
  bool has_unfinished_step_ = false;  // The last step returned while its task was still running.
  bool started_ = false;
  bool has_advised_ = false;
  Stats stats_after_call_;  // For a forked process, which cannot take the mutex.
  std::optional<std::thread::id> caller_;
  std::chrono::steady_clock::time_point last_poll_;
  // Its thread takes the mutex, so destroy it without holding that.
  std::unique_ptr<MetricsEndpoint> metrics_;
};

}  // namespace rumor
