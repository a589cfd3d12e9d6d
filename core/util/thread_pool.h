#pragma once

#include <condition_variable>
#include <cstddef>
#include <exception>
#include <functional>
#include <mutex>
#include <thread>
#include <vector>

namespace rumor {

/// The cores that this process may run on.
std::size_t available_cores();

/// Runs parallel loops, one at a time. Idle threads sleep and never spin, because they share cores
/// with training.
class ThreadPool {
 public:
  /// Called with an index, and with the number (below `size()`) of the thread that runs it.
  using Body = std::function<void(std::size_t index, std::size_t thread)>;

  /// `threads` includes the calling thread. Throws Error if they cannot all start.
  explicit ThreadPool(std::size_t threads);
  ~ThreadPool();

  std::size_t size() const { return helpers_.size() + 1; }

  /// Calls `body` for each index below `count`, in IEEE mode. Rethrows the first exception.
  void for_each(std::size_t count, const Body& body);

 private:
  ThreadPool() = default;
  void work(std::unique_lock<std::mutex>& lock, std::size_t thread);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::condition_variable done_;
  const Body* body_ = nullptr;
  std::size_t count_ = 0;
  std::size_t next_ = 0;
  std::size_t finished_ = 0;
  std::exception_ptr failure_;
  bool stopping_ = false;
  std::vector<std::thread> helpers_;
};

}  // namespace rumor
