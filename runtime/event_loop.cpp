#include "runtime/event_loop.h"

#include <rumor/error.h>

#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/post.hpp>
#include <boost/asio/steady_timer.hpp>
#include <thread>
#include <utility>

#include "core/text.h"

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

void check_can_listen(const Address& address) {
  asio::io_context context;
  asio::ip::tcp::acceptor probe(context);
  const asio::ip::tcp::endpoint endpoint(asio::ip::make_address(address.host), address.port);
  try {
    probe.open(endpoint.protocol());
    probe.set_option(asio::socket_base::reuse_address(true));
    probe.bind(endpoint);
  } catch (const boost::system::system_error& error) {
    std::string cause = error.code().message() + ".";
    if (error.code() == asio::error::address_in_use) {
      cause =
          cat("port ", address.port, " is already in use. Stop what holds it, or pick another.");
    } else if (error.code() == boost::system::errc::address_not_available) {
      cause = "this machine has no such address.";
    }
    throw InvalidArgument(cat("cannot listen on ", address.text(), ": ", cause));
  }
}

}  // namespace rumor
