#include "runtime/relay/relay_client.h"

#include <algorithm>
#include <boost/asio/post.hpp>
#include <mutex>

#include "algorithms/node/actions.h"
#include "core/util/text.h"
#include "runtime/grpc/link_settings.h"
#include "runtime/relay/relay_socket.h"
#include "runtime/security/token.h"
#include "runtime/util/log.h"

namespace rumor {
namespace {

constexpr Seconds kFirstRelayPause{0.02};
constexpr Seconds kLongestRelayPause{0.5};
// The heartbeats also keep a NAT from forgetting the connection.
constexpr Seconds kLongestRelayBeat{2};
constexpr Seconds kShortestRelayPatience{3};
// The system repeats its request to connect after 1, 3 and 7 s, and then too rarely.
constexpr Seconds kLongestConnect{7.5};
constexpr std::size_t kNonceBytes = 64;

}  // namespace

// One call through the relay. The event loop reads `failure`, and only the client's thread touches
// the rest.
struct RelayTunnel {
  explicit RelayTunnel(asio::io_context& context)
      : entrance(listen_on(context, "127.0.0.1", 0)),
        local(std::make_shared<RelaySocket>(context)),
        remote(std::make_shared<RelaySocket>(context)) {}

  Tcp::acceptor entrance;
  std::shared_ptr<RelaySocket> local;
  std::shared_ptr<RelaySocket> remote;
  std::mutex mutex;
  std::optional<StreamEnd> failure;
};

// A stream to a tunnel's entrance. It ends with the relay's reason, if there is one, since the
// entrance's own answer says nothing about the peer.
class TunnelledStream final : public Stream {
 public:
  TunnelledStream(asio::io_context& context, std::shared_ptr<RelayTunnel> tunnel,
                  std::shared_ptr<Stream> inner)
      : context_(context), tunnel_(std::move(tunnel)), inner_(std::move(inner)) {}

  // This object may outlive the context, so it lets go of the tunnel.
  void start(Events events) override {
    events.on_closed = [&context = context_, tunnel = std::move(tunnel_),
                        on_closed = std::move(events.on_closed)](StreamEnd end) mutable {
      if (end.kind == StreamEnd::Kind::kGone) end.kind = StreamEnd::Kind::kBroken;
      if (!is_tls_mismatch(end.cause)) {
        end.cause = cat("the connection through the relay ",
                        end.kind == StreamEnd::Kind::kBroken ? "closed" : "timed out");
      }
      {
        const std::scoped_lock lock(tunnel->mutex);
        if (tunnel->failure) end = *tunnel->failure;
      }
      asio::post(context, [ended = std::move(tunnel)] {
        ended->entrance.close();
        ended->local->close();
        ended->remote->close();
      });
      on_closed(end);
    };
    inner_->start(std::move(events));
  }
  void write(const Payload& frame) override { inner_->write(frame); }
  void cancel() override { inner_->cancel(); }
  std::optional<std::string> certified_name() const override { return inner_->certified_name(); }

 private:
  asio::io_context& context_;
  std::shared_ptr<RelayTunnel> tunnel_;
  std::shared_ptr<Stream> inner_;
};

class RelayClient::State {
 public:
  State(RelayRoute route, std::string token, StreamSettings settings)
      : route_(std::move(route)),
        token_(std::move(token)),
        settings_(std::move(settings)),
        timeout_(settings_.failure_timeout),
        patience_(std::max(timeout_ * kStallShare, kShortestRelayPatience)) {}

  void listen(const std::string& name, const Address& local) {
    spawn(context_.get_executor(), keep_listening(name, local, Log(name)));
  }

  std::shared_ptr<Stream> dial(EventLoop& loop, const std::string& name, StreamPurpose purpose) {
    const auto tunnel = std::make_shared<RelayTunnel>(context_);
    const Address entrance{"127.0.0.1", tunnel->entrance.local_endpoint().port()};
    spawn(context_.get_executor(), call(tunnel, name));
    return std::make_shared<TunnelledStream>(context_, tunnel,
                                             rumor::dial(loop, entrance, purpose, settings_));
  }

 private:
  using Socket = std::shared_ptr<RelaySocket>;
  using Request = wire::RelayRequest;
  using Verdict = wire::RelayVerdict;
  using Kind = StreamEnd::Kind;

  std::string title() const { return cat("the relay at ", route_.address.text()); }

  // The token is part of the group, so runs with different tokens stay apart even on a relay that
  // asks for none.
  Request request_for(Request::Kind kind, const std::string& name) const {
    Request request;
    request.set_kind(kind);
    request.set_group(sign(token_, "rumor group " + route_.group));
    request.set_name(name);
    return request;
  }

  wire::RelayProof prove(const std::string& nonce, const Request& request) const {
    wire::RelayProof proof;
    proof.set_request(request.SerializeAsString());
    const std::string text = relay_transcript(nonce, proof.request());
    proof.set_mac(sign(token_, text));
    if (settings_.tls) {
      proof.set_certificate(settings_.tls->certificate);
      proof.set_signature(sign_with_key(*settings_.tls, text));
    }
    return proof;
  }

  // Connects, and makes a request. Returns nothing if the relay accepts it.
  asio::awaitable<std::optional<StreamEnd>> open(RelaySocket& socket, Request request) {
    std::string cause;
    try {
      socket.expire_after(std::min(patience_, kLongestConnect));
      co_await socket.connect(route_.address.host, route_.address.port);
      socket.expire_after(patience_);
      wire::RelayChallenge challenge;
      co_await socket.receive(challenge);
      if (challenge.version() != kRelayVersion || challenge.nonce().size() != kNonceBytes) {
        cause = cat("what listens at ", route_.address.text(),
                    " is not a relay of this version of Rumor.");
        co_return StreamEnd{Kind::kRefused, cause};
      }
      socket.send(prove(challenge.nonce(), request));
      socket.expire_after(std::max(timeout_, patience_));
      Verdict verdict;
      co_await socket.receive(verdict);
      co_return explain(verdict, request.name());
    } catch (const boost::system::system_error& error) {
      cause = cat("cannot reach ", title(), ": ", explain(error, socket));
    }
    co_return StreamEnd{Kind::kUnreachable, cause};
  }

  static std::string explain(const boost::system::system_error& error, const RelaySocket& socket) {
    if (socket.has_expired()) return "no answer";
    return error.code() == asio::error::eof ? "the connection closed" : error.code().message();
  }

  std::optional<StreamEnd> explain(const Verdict& verdict, const std::string& name) const {
    const std::string reason = printable(verdict.reason(), kMaxReasonBytes);
    switch (verdict.kind()) {
      case Verdict::ACCEPTED:
        return std::nullopt;
      case Verdict::REFUSED:
        return StreamEnd{Kind::kRefused, cat(title(), " refuses this caller: ", reason)};
      case Verdict::GONE:
        return StreamEnd{Kind::kGone, cat("peer ", quote(name), " ", kHasLeftRelay)};
      case Verdict::ABSENT:
        return StreamEnd{Kind::kUnreachable,
                         cat("peer ", quote(name), " is not connected to ", title(),
                             ", or has other credentials or another topology")};
      default:
        return StreamEnd{Kind::kUnreachable, cat(title(), " declines for now: ", reason)};
    }
  }

  asio::awaitable<void> call(std::shared_ptr<RelayTunnel> tunnel, std::string name) {
    co_await tunnel->local->accept(tunnel->entrance);
    tunnel->entrance.close();
    const Request request = request_for(Request::CALL, name);
    const std::optional<StreamEnd> failure = co_await open(*tunnel->remote, request);
    if (!failure) co_await RelaySocket::splice(tunnel->local, tunnel->remote);
    const std::scoped_lock lock(tunnel->mutex);
    tunnel->failure = failure;
    tunnel->local->close();
  }

  asio::awaitable<void> keep_listening(std::string name, Address local, Log log) {
    Request request = request_for(Request::LISTEN, name);
    request.set_instance(random_secret());
    request.set_patience(std::max(timeout_ * kSilenceShare, patience_).count());
    std::string last_cause;
    std::string logged_cause;
    for (Seconds pause = kFirstRelayPause;; pause = std::min(2 * pause, kLongestRelayPause)) {
      const auto control = std::make_shared<RelaySocket>(context_);
      const std::optional<StreamEnd> failure = co_await open(*control, request);
      if (!failure) {
        if (!logged_cause.empty()) log.info("reached " + title());
        logged_cause = last_cause = "";
        pause = kFirstRelayPause;
        const auto presence = std::make_shared<RelaySocket>(context_);
        spawn(context_.get_executor(), show_presence(presence, control, request));
        const std::string cause = co_await take_calls(control, name, local);
        presence->reset();
        log.debug(cat("lost ", title(), ": ", cause));
      } else if (std::exchange(last_cause, failure->cause) == failure->cause &&
                 std::exchange(logged_cause, failure->cause) != failure->cause) {
        // One failure may be a race with the end of this peer's predecessor, so it takes two.
        log.warn(cat(logged_cause, logged_cause.ends_with('.') ? "" : ".", " Still trying."));
      }
      // An orderly close would tell the relay that this peer has ended.
      control->reset();
      co_await delay(pause);
    }
  }

  // Returns why the control connection has ended.
  asio::awaitable<std::string> take_calls(Socket control, std::string name, Address local) {
    control->expire_if_unacknowledged(patience_);
    spawn(context_.get_executor(), send_heartbeats(control));
    try {
      for (wire::RelaySignal signal;;) {
        co_await control->receive(signal);
        if (signal.ticket().empty()) continue;
        Request request = request_for(Request::ANSWER, name);
        request.set_ticket(signal.ticket());
        spawn(context_.get_executor(), answer(request, local));
      }
    } catch (const boost::system::system_error& error) {
      co_return explain(error, *control);
    }
  }

  // The relay learns from this connection that the process has ended. If it ends otherwise, the
  // control connection is made anew too, which shows that this peer lives.
  asio::awaitable<void> show_presence(Socket presence, Socket control, Request request) {
    request.set_kind(Request::PRESENCE);
    const std::optional<StreamEnd> failure = co_await open(*presence, request);
    if (failure || !control->is_open()) co_return presence->reset();
    presence->expire_if_unacknowledged(patience_);
    spawn(context_.get_executor(), send_heartbeats(presence));
    try {
      for (wire::RelaySignal nothing;;) co_await presence->receive(nothing);
    } catch (const boost::system::system_error&) {
      presence->reset();
      control->reset();
    }
  }

  asio::awaitable<void> send_heartbeats(Socket socket) {
    const wire::RelaySignal heartbeat;
    while (socket->is_open()) {
      socket->send(heartbeat);
      co_await delay(std::min(timeout_ * kHeartbeatShare, kLongestRelayBeat));
    }
  }

  asio::awaitable<void> answer(Request request, Address listener) {
    const auto remote = std::make_shared<RelaySocket>(context_);
    const std::optional<StreamEnd> failure = co_await open(*remote, request);
    if (failure) co_return;
    const auto local = std::make_shared<RelaySocket>(context_);
    co_await local->connect(listener.host, listener.port);
    co_await RelaySocket::splice(local, remote);
  }

  const RelayRoute route_;
  const std::string token_;
  const StreamSettings settings_;
  const Seconds timeout_;
  const Seconds patience_;  // For the relay itself to answer.
  asio::io_context context_;
  RelayThread thread_{context_};
};

RelayClient::RelayClient(RelayRoute route, std::string token, StreamSettings settings)
    : state_(std::make_unique<State>(std::move(route), std::move(token), std::move(settings))) {}

RelayClient::~RelayClient() = default;

void RelayClient::listen(const std::string& name, const Address& local) {
  state_->listen(name, local);
}

std::shared_ptr<Stream> RelayClient::dial(EventLoop& loop, const std::string& name,
                                          StreamPurpose purpose) {
  return state_->dial(loop, name, purpose);
}

}  // namespace rumor
