#include "core/util/thread_pool.h"

#include <rumor/error.h>
#include <sched.h>

#include <algorithm>
#include <system_error>
#include <utility>

#include "core/util/float_mode.h"
#include "core/util/text.h"

namespace rumor {

std::size_t available_cores() {
#ifdef __linux__
  cpu_set_t cores;
  if (sched_getaffinity(0, sizeof cores, &cores) == 0) return CPU_COUNT(&cores);
#endif
  return std::max(1U, std::thread::hardware_concurrency());
}

// Once the constructor to which this one delegates has returned, an exception runs the destructor,
// which stops the helpers that have started.
ThreadPool::ThreadPool(std::size_t threads) : ThreadPool() {
  const auto help = [this](std::size_t thread) {
    std::unique_lock lock(mutex_);
    while (!stopping_) {
      work(lock, thread);
      wake_.wait(lock, [this] { return stopping_ || next_ < count_; });
    }
  };
  helpers_.reserve(threads);
  try {
    while (size() < threads) helpers_.emplace_back(help, size());
  } catch (const std::system_error& error) {
    throw Error(cat("threads is ", threads, ", but only ", size(), " could start: ", error.what(),
                    ". Ask for fewer, or raise the limits on memory and processes."));
  }
}

ThreadPool::~ThreadPool() {
  {
    const std::scoped_lock lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  for (std::thread& helper : helpers_) helper.join();
}

void ThreadPool::for_each(std::size_t count, const Body& body) {
  std::unique_lock lock(mutex_);
  body_ = &body;
  count_ = count;
  next_ = finished_ = 0;
  if (count > 1) wake_.notify_all();
  work(lock, 0);
  done_.wait(lock, [this] { return finished_ == count_; });
  if (failure_) std::rethrow_exception(std::exchange(failure_, nullptr));
}

void ThreadPool::work(std::unique_lock<std::mutex>& lock, std::size_t thread) {
  const IeeeMode ieee;
  while (next_ < count_) {
    const std::size_t index = next_++;
    std::exception_ptr failure;
    lock.unlock();
    try {
      (*body_)(index, thread);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    if (!failure_) failure_ = failure;
    if (++finished_ == count_) done_.notify_one();
  }
}

}  // namespace rumor
