#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <string>

namespace rumor {

using Seconds = std::chrono::duration<double>;

/// One thread that runs jobs in order. Any thread may add one.
class EventLoop {
 public:
  using Job = std::function<void()>;

  /// `on_error` runs on the loop, with the message of any exception that a job throws.
  explicit EventLoop(std::function<void(const std::string&)> on_error);
  /// Runs the jobs that are due, drops the timer and joins the thread.
  ~EventLoop();

  void post(Job job);
  /// Sets the loop's one timer. Call it on the loop.
  void after(Seconds delay, Job job);
  bool is_current() const;

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rumor
