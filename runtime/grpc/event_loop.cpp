#include "runtime/grpc/event_loop.h"

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>
#include <utility>

namespace rumor {

namespace asio = boost::asio;

struct EventLoop::State {
  // No concurrency hint: with a hint of 1, jobs that the loop posts fall behind later ones from
  // other threads.
  asio::io_context context;
  asio::executor_work_guard<asio::io_context::executor_type> work{context.get_executor()};
  asio::steady_timer timer{context};
  std::thread thread;
};

EventLoop::EventLoop(std::function<void(const std::string&)> on_error)
    : state_(std::make_unique<State>()) {
  state_->thread = std::thread([this, on_error = std::move(on_error)] {
    while (!state_->context.stopped()) {
      try {
        state_->context.run();
      } catch (const std::exception& error) {
        on_error(error.what());
      }
    }
  });
}

EventLoop::~EventLoop() {
  post([this] { state_->context.stop(); });
  state_->thread.join();
}

void EventLoop::post(Job job) { asio::post(state_->context, std::move(job)); }

void EventLoop::after(Seconds delay, Job job) {
  state_->timer.expires_after(std::chrono::duration_cast<asio::steady_timer::duration>(delay));
  state_->timer.async_wait([job = std::move(job)](const boost::system::error_code& cancelled) {
    if (!cancelled) job();
  });
}

bool EventLoop::is_current() const {
  return state_->context.get_executor().running_in_this_thread();
}

}  // namespace rumor
