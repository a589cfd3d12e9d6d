#include "runtime/relay/relay_socket.h"

#include <fcntl.h>
#include <netinet/tcp.h>

#include <array>
#include <boost/asio/co_spawn.hpp>
#include <boost/asio/connect.hpp>
#include <boost/asio/detached.hpp>
#include <boost/asio/executor_work_guard.hpp>
#include <boost/asio/ip/v6_only.hpp>
#include <boost/asio/read.hpp>
#include <boost/asio/redirect_error.hpp>
#include <boost/asio/use_awaitable.hpp>
#include <boost/asio/write.hpp>
#include <vector>

namespace rumor {
namespace {

using ErrorCode = boost::system::error_code;

constexpr std::size_t kSpliceBufferBytes = std::size_t{64} << 10;
// The system ends a connection whose other end has vanished, after this many idle seconds and then
// its own series of probes.
constexpr int kIdleSeconds = 60;

asio::steady_timer::duration to_ticks(Seconds time) {
  return std::chrono::duration_cast<asio::steady_timer::duration>(time);
}

void set_tcp_option(Tcp::socket& socket, int name, int value) {
  setsockopt(socket.native_handle(), IPPROTO_TCP, name, &value, sizeof value);
}

}  // namespace

asio::awaitable<void> RelaySocket::accept(Tcp::acceptor& acceptor) {
  co_await acceptor.async_accept(socket_, asio::use_awaitable);
  configure();
}

asio::awaitable<void> RelaySocket::connect(std::string host, std::uint16_t port) {
  Tcp::resolver resolver(socket_.get_executor());
  const std::string service = std::to_string(port);
  const auto endpoints = co_await resolver.async_resolve(
      host, service, Tcp::resolver::numeric_service, asio::use_awaitable);
  if (expired_ || is_closed_) throw boost::system::system_error(asio::error::timed_out);
  co_await asio::async_connect(socket_, endpoints, asio::use_awaitable);
  configure();
}

void RelaySocket::configure() {
  socket_.non_blocking(true);
  socket_.set_option(Tcp::no_delay(true));
  socket_.set_option(Tcp::socket::keep_alive(true));
  set_tcp_option(socket_, TCP_KEEPIDLE, kIdleSeconds);
  // Without this, the system would queue megabytes for a receiver on a slow link.
  set_tcp_option(socket_, TCP_NOTSENT_LOWAT, 2 * kSpliceBufferBytes);
  fcntl(socket_.native_handle(), F_SETFD, FD_CLOEXEC);
}

std::string RelaySocket::remote() const {
  ErrorCode ignored;
  const std::string text = socket_.remote_endpoint(ignored).address().to_string();
  constexpr std::string_view kMappedIpv4 = "::ffff:";
  return text.starts_with(kMappedIpv4) ? text.substr(kMappedIpv4.size()) : text;
}

void RelaySocket::send(const google::protobuf::MessageLite& message) {
  const std::string body = message.SerializeAsString();
  const auto length = static_cast<std::uint16_t>(body.size());
  const std::array parts = {asio::buffer(&length, sizeof length), asio::buffer(body)};
  ErrorCode error;
  if (length != body.size() || asio::write(socket_, parts, error) != sizeof length + length)
    reset();
}

asio::awaitable<void> RelaySocket::receive(google::protobuf::MessageLite& message) {
  std::uint16_t length = 0;
  co_await asio::async_read(socket_, asio::buffer(&length, sizeof length), asio::use_awaitable);
  std::string body(length, '\0');
  co_await asio::async_read(socket_, asio::buffer(body), asio::use_awaitable);
  if (!message.ParseFromString(body))
    throw boost::system::system_error(EPROTO, boost::system::system_category());
}

void RelaySocket::expire_after(Seconds time) {
  deadline_.expires_after(to_ticks(time));
  deadline_.async_wait([weak = weak_from_this()](const ErrorCode& /*cancelled*/) {
    const auto self = weak.lock();
    if (!self || self->deadline_.expiry() > std::chrono::steady_clock::now()) return;
    self->expired_ = true;
    self->reset();
  });
}

void RelaySocket::expire_if_unacknowledged(Seconds time) {
  deadline_.expires_at(asio::steady_timer::time_point::max());
  set_tcp_option(socket_, TCP_USER_TIMEOUT, static_cast<int>(1000 * time.count()));
}

// A forked process may hold the socket too, so closing it would not be enough.
void RelaySocket::close() {
  is_closed_ = true;
  if (!is_open()) return;
  ::shutdown(socket_.native_handle(), SHUT_RDWR);
  const Tcp::socket closed = std::move(socket_);
}

void RelaySocket::reset() {
  if (!is_open()) return;
  const linger at_once{.l_onoff = 1, .l_linger = 0};
  setsockopt(socket_.native_handle(), SOL_SOCKET, SO_LINGER, &at_once, sizeof at_once);
  const Tcp::socket closed = std::move(socket_);
}

asio::awaitable<void> RelaySocket::splice(std::shared_ptr<RelaySocket> a,
                                          std::shared_ptr<RelaySocket> b) {
  a->deadline_.expires_at(asio::steady_timer::time_point::max());
  b->deadline_.expires_at(asio::steady_timer::time_point::max());
  spawn(a->deadline_.get_executor(), pump(a, b));
  co_await pump(b, a);
}

asio::awaitable<void> RelaySocket::pump(std::shared_ptr<RelaySocket> from,
                                        std::shared_ptr<RelaySocket> to) {
  std::vector<std::byte> buffer(kSpliceBufferBytes);
  ErrorCode error;
  auto noting_error = asio::redirect_error(asio::use_awaitable, error);
  while (!error) {
    const std::size_t size =
        co_await from->socket_.async_read_some(asio::buffer(buffer), noting_error);
    if (!error) co_await asio::async_write(to->socket_, asio::buffer(buffer, size), noting_error);
  }
  from->close();
  to->close();
}

RelayThread::RelayThread(asio::io_context& context)
    : context_(context), thread_([&context] {
        const auto work = asio::make_work_guard(context);
        context.run();
      }) {}

RelayThread::~RelayThread() {
  context_.stop();
  thread_.join();
}

void spawn(const asio::any_io_executor& executor, asio::awaitable<void> task) {
  asio::co_spawn(executor, std::move(task), asio::detached);
}

asio::awaitable<void> delay(Seconds time) {
  const asio::any_io_executor executor = co_await asio::this_coro::executor;
  asio::steady_timer timer(executor, to_ticks(time));
  co_await timer.async_wait(asio::use_awaitable);
}

Tcp::acceptor listen_on(asio::io_context& context, const std::string& host, std::uint16_t port) {
  Tcp::endpoint endpoint(asio::ip::make_address(host), port);
  Tcp::acceptor acceptor(context);
  if (endpoint.address().is_unspecified()) {
    try {
      acceptor.open(Tcp::v6());
      acceptor.set_option(asio::ip::v6_only(false));
      endpoint = {Tcp::v6(), port};
    } catch (const boost::system::system_error&) {
      acceptor = Tcp::acceptor(context);  // This machine has no IPv6.
    }
  }
  if (!acceptor.is_open()) acceptor.open(endpoint.protocol());
  fcntl(acceptor.native_handle(), F_SETFD, FD_CLOEXEC);
  acceptor.set_option(Tcp::acceptor::reuse_address(true));
  acceptor.bind(endpoint);
  acceptor.listen();
  return acceptor;
}

}  // namespace rumor
