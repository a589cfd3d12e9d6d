#include "runtime/relay/relay_server.h"

#include <map>
#include <optional>

#include "core/util/text.h"
#include "runtime/discovery/ports.h"
#include "runtime/relay/relay_socket.h"
#include "runtime/security/certificates.h"
#include "runtime/security/token.h"
#include "runtime/util/log.h"
#include "topology/topology.h"

namespace rumor {
namespace {

// How long a caller has for its proof, and a peer for its answer to a call.
constexpr Seconds kProofTime{15};
constexpr Seconds kAnswerTime{15};
// A proxy on the way may close the connection of a peer that lives. Such a peer is back at once.
constexpr Seconds kReturnTime{0.3};
constexpr Seconds kCallPoll{0.02};
constexpr Seconds kAcceptPause{0.05};
constexpr Seconds kWarningPause{10};
constexpr double kLongestPatience = 86'400;
constexpr std::size_t kMaxGroupBytes = 64;

void send_verdict(RelaySocket& socket, wire::RelayVerdict::Kind kind,
                  const std::string& reason = "") {
  wire::RelayVerdict verdict;
  verdict.set_kind(kind);
  verdict.set_reason(reason);
  socket.send(verdict);
}

void ring(RelaySocket& control, const std::string& ticket) {
  wire::RelaySignal signal;
  signal.set_ticket(ticket);
  control.send(signal);
}

}  // namespace

class RelayServer::State {
 public:
  State(const Address& address, RelayAdmission admission)
      : admission_(std::move(admission)),
        acceptor_(listen_on(context_, address.host, address.port)) {
    spawn(context_.get_executor(), accept_all());
  }

 private:
  using Socket = std::shared_ptr<RelaySocket>;
  using Request = wire::RelayRequest;
  using Verdict = wire::RelayVerdict;
  using Time = std::chrono::steady_clock;
  using PeerKey = std::pair<std::string, std::string>;  // The group, and the name.

  struct Control {
    Socket socket;
    std::string instance;
  };
  struct WaitingCall {
    Socket socket;
    PeerKey callee;
  };

  static PeerKey key_of(const Request& request) { return {request.group(), request.name()}; }

  asio::awaitable<void> accept_all() {
    for (std::uint64_t number = 0;; ++number) {
      const auto socket = std::make_shared<RelaySocket>(context_);
      try {
        co_await socket->accept(acceptor_);
      } catch (const boost::system::system_error& error) {
        warn(cat("cannot accept a connection: ", error.code().message(), "."));
        socket->reset();
      }
      if (!socket->is_open()) {
        co_await delay(kAcceptPause);
        continue;
      }
      if (unproven_.size() >= kMaxUnproven) unproven_.extract(unproven_.begin()).mapped()->reset();
      unproven_[number] = socket;
      spawn(context_.get_executor(), serve(number, socket));
    }
  }

  asio::awaitable<void> serve(std::uint64_t number, Socket socket) {
    std::optional<Request> request;
    try {
      request = co_await admit(*socket);
    } catch (const std::exception& error) {
      log_.debug(cat("a caller proved nothing: ", error.what()));
    }
    unproven_.erase(number);
    if (!request) co_return;
    if (admitted_ >= kMaxAdmitted) co_return send_verdict(*socket, Verdict::NOT_NOW, "it is full");
    ++admitted_;
    try {
      if (request->kind() == Request::LISTEN) co_await keep_control(socket, *request);
      if (request->kind() == Request::PRESENCE) co_await watch_presence(socket, *request);
      if (request->kind() == Request::CALL) co_await place_call(socket, key_of(*request));
      if (request->kind() == Request::ANSWER) co_await answer_call(socket, *request);
    } catch (const std::exception& error) {
      warn(cat("dropped a connection: ", error.what()));
    }
    --admitted_;
  }

  asio::awaitable<std::optional<Request>> admit(RelaySocket& socket) {
    socket.expire_after(kProofTime);
    wire::RelayChallenge challenge;
    challenge.set_version(kRelayVersion);
    challenge.set_nonce(random_secret());
    socket.send(challenge);
    wire::RelayProof proof;
    co_await socket.receive(proof);
    Request request;
    const std::string reason = find_fault(challenge.nonce(), proof, request);
    if (reason.empty()) co_return request;
    warn(cat("refused a caller from ", socket.remote(), ": ", reason));
    send_verdict(socket, Verdict::REFUSED, reason);
    co_return std::nullopt;
  }

  // Reads the request. Returns why the caller is refused, or "".
  std::string find_fault(const std::string& nonce, const wire::RelayProof& proof,
                         Request& request) const {
    if (!request.ParseFromString(proof.request()) || !Request::Kind_IsValid(request.kind()) ||
        request.group().size() > kMaxGroupBytes || !is_valid_name(request.name())) {
      return "its request is malformed.";
    }
    const std::string text = relay_transcript(nonce, proof.request());
    if (!admission_.token.empty() && !is_signed(admission_.token, text, proof.mac()))
      return "wrong token. Set RUMOR_TOKEN to one secret on the relay and on every peer.";
    if (admission_.authority.empty()) return "";
    const auto signer =
        find_signer(admission_.authority, proof.certificate(), text, proof.signature());
    if (!signer) {
      return "no valid certificate. The relay and all peers must use TLS, with one ca.crt.";
    }
    if (request.kind() == Request::CALL || *signer == request.name()) return "";
    return cat("peer ", quote(request.name()), " has the certificate of ", quote(*signer),
               ". Give each peer its own.");
  }

  // As on a link, a second peer with the same name must wait until the first has gone.
  asio::awaitable<void> keep_control(Socket socket, Request request) {
    const PeerKey key = key_of(request);
    const std::string peer = cat("peer ", quote(request.name()));
    if (const auto old = controls_.find(key); old != controls_.end()) {
      if (old->second.instance != request.instance()) {
        // If the first one's machine has restarted, it answers this with a reset.
        ring(*old->second.socket, "");
        co_return send_verdict(*socket, Verdict::NOT_NOW,
                               cat("another ", peer, " is there already. If that one belongs to ",
                                   "another run, give each topology file its own `run`"));
      }
      old->second.socket->reset();
    }
    controls_[key] = {socket, request.instance()};
    departures_.erase(key);
    send_verdict(*socket, Verdict::ACCEPTED);
    log_.info(cat(peer, " listens here, from ", socket->remote()));
    for (const auto& [ticket, call] : calls_) {
      if (call.callee == key) ring(*socket, ticket);
    }

    const bool has_closed = co_await hear_heartbeats(*socket, request);
    const auto current = controls_.find(key);
    if (current == controls_.end() || current->second.socket != socket) co_return;
    controls_.erase(current);
    if (has_closed) note_departure(key);
    if (!departures_.contains(key)) log_.info("lost the connection of " + peer);
  }

  // A process that ends with a ticket unread resets its control connection. This connection brings
  // it nothing to read, so it always closes in order.
  asio::awaitable<void> watch_presence(Socket socket, Request request) {
    const PeerKey key = key_of(request);
    const auto is_listening = [&] {
      return controls_.contains(key) && controls_.at(key).instance == request.instance();
    };
    if (!is_listening()) co_return send_verdict(*socket, Verdict::NOT_NOW, "it does not listen");
    departures_.erase(key);
    send_verdict(*socket, Verdict::ACCEPTED);
    const bool has_closed = co_await hear_heartbeats(*socket, request);
    if (has_closed && (is_listening() || !controls_.contains(key))) note_departure(key);
  }

  void note_departure(const PeerKey& key) {
    if (departures_.contains(key)) return;
    log_.info(cat("peer ", quote(key.second), " has left"));
    if (departures_.size() >= kMaxAdmitted) departures_.erase(departures_.begin());
    departures_[key] = Time::now();
  }

  // Returns whether the peer closed the connection in order. A reset or silence does not show that
  // the peer has gone, because a NAT that forgets the connection causes the same. Heartbeats get no
  // answer, because a process that ends with unread bytes resets its connection.
  static asio::awaitable<bool> hear_heartbeats(RelaySocket& socket, Request request) {
    const Seconds patience(request.patience() > 1 ? std::min(request.patience(), kLongestPatience)
                                                  : 1);
    try {
      for (wire::RelaySignal heartbeat;;) {
        socket.expire_after(patience);
        co_await socket.receive(heartbeat);
      }
    } catch (const boost::system::system_error& error) {
      co_return error.code() == asio::error::eof;
    }
  }

  // `answer_call` takes the call from `calls_`, and its socket with it.
  asio::awaitable<void> place_call(Socket socket, PeerKey callee) {
    const std::string ticket = random_secret();
    calls_[ticket] = {socket, callee};
    if (controls_.contains(callee)) ring(*controls_.at(callee).socket, ticket);
    socket->expire_after(2 * kAnswerTime);
    const auto end = Time::now() + kAnswerTime;
    while (calls_.contains(ticket) && Time::now() < end && may_answer(callee))
      co_await delay(kCallPoll);
    if (calls_.erase(ticket) == 0) co_return;
    if (controls_.contains(callee))
      co_return send_verdict(*socket, Verdict::NOT_NOW, "that peer does not answer it");
    send_verdict(*socket, departures_.contains(callee) ? Verdict::GONE : Verdict::ABSENT);
  }

  bool may_answer(const PeerKey& peer) const {
    return controls_.contains(peer) ||
           (departures_.contains(peer) && Time::now() < departures_.at(peer) + kReturnTime);
  }

  asio::awaitable<void> answer_call(Socket socket, Request request) {
    const auto call = calls_.find(request.ticket());
    if (call == calls_.end() || call->second.callee != key_of(request))
      co_return send_verdict(*socket, Verdict::NOT_NOW, "that call is over");
    const Socket caller = calls_.extract(call).mapped().socket;
    send_verdict(*socket, Verdict::ACCEPTED);
    send_verdict(*caller, Verdict::ACCEPTED);
    co_await RelaySocket::splice(caller, socket);
  }

  // Strangers cause most warnings, and must not be able to fill the log.
  void warn(const std::string& text) {
    if (last_warning_ && Time::now() < *last_warning_ + kWarningPause) return log_.debug(text);
    last_warning_ = Time::now();
    log_.warn(text);
  }

  const RelayAdmission admission_;
  const Log log_{"relay"};
  asio::io_context context_;
  Tcp::acceptor acceptor_;
  std::map<std::uint64_t, Socket> unproven_;  // By order of arrival.
  std::size_t admitted_ = 0;
  std::map<PeerKey, Control> controls_;
  std::map<PeerKey, Time::time_point> departures_;
  std::map<std::string, WaitingCall> calls_;  // By ticket.
  std::optional<Time::time_point> last_warning_;
  RelayThread thread_{context_};
};

RelayServer::RelayServer(const Address& address, RelayAdmission admission) {
  const Address local = address_to_bind(address);
  check_can_listen(local);
  state_ = std::make_unique<State>(local, std::move(admission));
}

RelayServer::~RelayServer() = default;

}  // namespace rumor
