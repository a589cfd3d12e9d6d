#pragma once

// Boost 1.74 uses <utility> in awaitable.hpp, and does not include it.
// clang-format off
#include <utility>
// clang-format on

#include <boost/asio/awaitable.hpp>
#include <boost/asio/io_context.hpp>
#include <boost/asio/ip/tcp.hpp>
#include <boost/asio/steady_timer.hpp>
#include <memory>
#include <string>
#include <thread>

#include "proto/relay.pb.h"
#include "runtime/grpc/event_loop.h"

// What the relay and its clients share. All of it runs on one thread, and a failure on a
// connection throws boost::system::system_error.
namespace rumor {

namespace asio = boost::asio;
using Tcp = asio::ip::tcp;

inline constexpr std::uint32_t kRelayVersion = 1;

/// The text that a caller signs.
inline std::string relay_transcript(const std::string& nonce, const std::string& request) {
  return "rumor relay " + nonce + request;
}

/// A TCP connection that carries the messages of proto/relay.proto, and later any bytes.
class RelaySocket : public std::enable_shared_from_this<RelaySocket> {
 public:
  explicit RelaySocket(asio::io_context& context) : socket_(context), deadline_(context) {}
  ~RelaySocket() { close(); }

  asio::awaitable<void> accept(Tcp::acceptor& acceptor);
  asio::awaitable<void> connect(std::string host, std::uint16_t port);
  /// The other end's IP address.
  std::string remote() const;

  /// Never waits. Messages are small, so if one does not fit, the other end has stopped reading,
  /// and this resets the connection.
  void send(const google::protobuf::MessageLite& message);
  asio::awaitable<void> receive(google::protobuf::MessageLite& message);

  /// Resets the connection after that time. It replaces any earlier deadline.
  void expire_after(Seconds time);
  /// In place of a deadline, ends the connection once what it sent has gone unacknowledged that
  /// long.
  void expire_if_unacknowledged(Seconds time);
  bool has_expired() const { return expired_; }
  bool is_open() const { return socket_.is_open(); }
  /// Ends the connection in order, as the system does when a process ends.
  void close();
  /// Ends the connection so that the other end sees a fault.
  void reset();

  /// Copies bytes both ways, through one fixed buffer for each, until either connection ends. Then
  /// it closes both.
  static asio::awaitable<void> splice(std::shared_ptr<RelaySocket> a,
                                      std::shared_ptr<RelaySocket> b);

 private:
  static asio::awaitable<void> pump(std::shared_ptr<RelaySocket> from,
                                    std::shared_ptr<RelaySocket> to);
  void configure();

  Tcp::socket socket_;
  asio::steady_timer deadline_;
  bool expired_ = false;
  bool is_closed_ = false;  // It may be closed before it has connected.
};

/// Runs coroutines on a thread of its own. Declare `context` before the state that they use, and
/// this after it.
class RelayThread {
 public:
  explicit RelayThread(asio::io_context& context);
  ~RelayThread();

 private:
  asio::io_context& context_;
  std::thread thread_;
};

/// Starts a coroutine. An exception ends it, and nothing else.
void spawn(const asio::any_io_executor& executor, asio::awaitable<void> task);
asio::awaitable<void> delay(Seconds time);

/// Listens on a literal address. "0.0.0.0" includes IPv6, as it does for a peer.
Tcp::acceptor listen_on(asio::io_context& context, const std::string& host, std::uint16_t port);

}  // namespace rumor
