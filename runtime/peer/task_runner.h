#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <optional>

#include "runtime/grpc/event_loop.h"
#include "runtime/peer/engine.h"

namespace rumor {

/// Runs an engine's tasks without the session's mutex, which the caller must hold.
///
/// A task runs on the user's thread, unless it belongs to a step and the back end only queues its
/// passes. It then runs on a thread of this class, and the user's thread waits only until the
/// passes are queued. That other thread waits for the device, packs the diff and sends it.
class TaskRunner {
 public:
  using Lock = std::unique_lock<std::mutex>;
  /// It is called with the mutex held, inside a `catch` block.
  using OnError = std::function<void(const std::exception&)>;

  /// The references must outlive this.
  TaskRunner(Engine& engine, std::mutex& mutex, std::condition_variable& changed, OnError on_error)
      : engine_(engine), mutex_(mutex), changed_(changed), on_error_(std::move(on_error)) {}

  /// Runs a task and finishes it. Returns false if the user's step may return, although the task
  /// is still running.
  [[nodiscard]] bool run(Lock& lock, Task task, bool is_in_step);
  /// Waits until no task is running.
  void join(Lock& lock);

 private:
  void run_here(Lock& lock, Task task);
  void run_in_background(Task task);

  Engine& engine_;
  std::mutex& mutex_;
  std::condition_variable& changed_;
  OnError on_error_;
  bool is_running_ = false;
  bool has_released_ = false;  // The last task has let the user's step return.
  std::optional<double> seconds_until_release_;
  std::optional<EventLoop> thread_;
};

}  // namespace rumor
