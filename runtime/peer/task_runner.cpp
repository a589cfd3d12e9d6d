#include "runtime/peer/task_runner.h"

#include <utility>

#include "runtime/util/unlocked.h"

namespace rumor {

bool TaskRunner::run(Lock& lock, Task task, bool is_in_step) {
  if (!is_in_step || !engine_.executor().backend().queues_passes()) {
    run_here(lock, std::move(task));
    return true;
  }
  if (!thread_) thread_.emplace([](const std::string& /*no_job_throws*/) {});
  is_running_ = true;
  has_released_ = false;
  thread_->post([this, task = std::move(task)]() mutable { run_in_background(std::move(task)); });
  changed_.wait(lock, [this] { return !is_running_ || has_released_; });
  return !has_released_;
}

void TaskRunner::join(Lock& lock) {
  changed_.wait(lock, [this] { return !is_running_; });
}

void TaskRunner::run_here(Lock& lock, Task task) {
  Engine::TaskDone done;
  {
    const Unlocked unlocked(lock);
    done = Engine::run(task);
    task = nullptr;
  }
  // The rest of a released task is mostly a wait for the program's own kernels.
  done.seconds = std::exchange(seconds_until_release_, std::nullopt).value_or(done.seconds);
  if (engine_.node().busy()) engine_.finish(done);
}

void TaskRunner::run_in_background(Task task) {
  Executor& executor = engine_.executor();
  executor.allow_release([this, start = std::chrono::steady_clock::now()](const Clock& step_end) {
    const Lock lock(mutex_);
    seconds_until_release_ = Seconds(std::chrono::steady_clock::now() - start).count();
    engine_.on_release(step_end);
    has_released_ = true;
    changed_.notify_all();
  });
  Lock lock(mutex_);
  try {
    executor.backend().prepare_thread();
    run_here(lock, std::move(task));
  } catch (const std::exception& error) {
    on_error_(error);
  }
  executor.allow_release(nullptr);
  is_running_ = false;
  changed_.notify_all();
}

}  // namespace rumor
