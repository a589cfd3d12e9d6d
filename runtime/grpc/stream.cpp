#include "runtime/grpc/stream.h"

#include <grpcpp/create_channel.h>
#include <grpcpp/generic/async_generic_service.h>
#include <grpcpp/generic/generic_stub.h>
#include <grpcpp/health_check_service_interface.h>
#include <grpcpp/security/credentials.h>
#include <grpcpp/security/server_credentials.h>
#include <grpcpp/server.h>
#include <grpcpp/server_builder.h>
#include <rumor/error.h>

#include <algorithm>
#include <array>
#include <mutex>
#include <utility>

#include "core/util/invariant.h"
#include "core/util/text.h"
#include "runtime/discovery/ports.h"

namespace rumor {
namespace {

constexpr const char* kOpenMethod = "/rumor.wire.Gossip/Link";
constexpr const char* kResumeMethod = "/rumor.wire.Gossip/Resume";

// By default, gRPC has the system end an accepted connection whose bytes go unacknowledged for 20 s
// (the keepalive timeout sets TCP_USER_TIMEOUT). It also ends one whose ping or settings go
// unanswered for a minute, and those wait behind all that is queued on a slow link.
std::vector<std::pair<const char*, int>> timeout_arguments(Seconds failure_timeout) {
  const int milliseconds = static_cast<int>(1000 * (60 + failure_timeout.count()));
  constexpr int kWeek = 7 * 86'400'000;
  // Not every version of gRPC has macros for the last two.
  return {{GRPC_ARG_KEEPALIVE_TIMEOUT_MS, milliseconds},
          {"grpc.http2.ping_timeout_ms", kWeek},
          {"grpc.http2.settings_timeout", kWeek}};
}

// gRPC passes on the system's error text, and gives no error code.
StreamEnd::Kind classify(const std::string& cause) {
  const std::string text = lowercase(cause);
  const auto has = [&](const char* words) { return text.find(words) != std::string::npos; };
  if (has("connection refused")) return StreamEnd::Kind::kGone;
  constexpr std::array kPathFaults = {"unreachable", "no route", "timed out",
                                      "timeout",     "deadline", "resol",
                                      "is down",     "permi",    "cannot assign"};
  return std::ranges::any_of(kPathFaults, has) ? StreamEnd::Kind::kUnreachable
                                               : StreamEnd::Kind::kBroken;
}

// gRPC has one process-wide switch for its health service. This turns it back afterwards, so that
// the host program's own servers do not get the service.
std::unique_ptr<grpc::Server> start_with_health_service(grpc::ServerBuilder& builder) {
  static std::mutex mutex;
  const std::scoped_lock lock(mutex);
  const bool before = grpc::DefaultHealthCheckServiceEnabled();
  grpc::EnableDefaultHealthCheckService(true);
  std::unique_ptr<grpc::Server> server = builder.BuildAndStart();
  grpc::EnableDefaultHealthCheckService(before);
  if (server) server->GetHealthCheckService()->SetServingStatus("rumor.wire.Gossip", true);
  return server;
}

grpc::Slice share(const Bytes& bytes) {
  return {bytes.data(), bytes.size(), [](void* owner) { delete static_cast<Bytes*>(owner); },
          new Bytes(bytes)};
}

std::string common_name(const std::shared_ptr<const grpc::AuthContext>& context) {
  if (!context) return "";
  const auto names = context->FindPropertyValues("x509_common_name");
  return names.empty() ? "" : std::string(names[0].data(), names[0].size());
}

std::shared_ptr<grpc::ServerCredentials> server_credentials(const std::optional<TlsFiles>& tls) {
  if (!tls) return grpc::InsecureServerCredentials();
  grpc::SslServerCredentialsOptions options(
      GRPC_SSL_REQUEST_AND_REQUIRE_CLIENT_CERTIFICATE_AND_VERIFY);
  options.pem_root_certs = tls->authority;
  options.pem_key_cert_pairs.push_back({tls->key, tls->certificate});
  return grpc::SslServerCredentials(options);
}

// The part that is the same for both ends of a call. gRPC's reactions only post to the loop, so
// only the loop touches the state. The call keeps itself alive until gRPC is done with it.
template <typename Reactor>
class Call : public Stream, public Reactor, public std::enable_shared_from_this<Call<Reactor>> {
 public:
  explicit Call(EventLoop& loop) : loop_(loop) {}

  void start(Events events) override {
    self_ = this->shared_from_this();
    events_ = std::move(events);
    read();
  }

  void write(const Payload& frame) final {
    RUMOR_ASSERT(loop_.is_current() && !writing_);
    if (ending_) return;
    std::vector<grpc::Slice> slices;
    slices.reserve(frame.size());
    for (const Bytes& piece : frame) slices.push_back(share(piece));
    outgoing_ = grpc::ByteBuffer(slices.data(), slices.size());
    writing_ = true;
    this->StartWrite(&outgoing_);
  }

  void cancel() final {
    RUMOR_ASSERT(loop_.is_current());
    if (released_) return;
    ending_ = true;
    cancel_call();
  }

  void OnReadDone(bool ok) final {
    loop_.post([this, ok] { on_read(ok); });
  }

  void OnWriteDone(bool ok) final {
    loop_.post([this, ok] {
      writing_ = false;
      outgoing_.Clear();
      // After a failed write, reads go on: the other end's last frames may say why.
      if (ok && !ending_) events_.on_written();
      release_if_idle();
    });
  }

 protected:
  virtual void cancel_call() = 0;
  // Tells gRPC that no more operations will be started.
  virtual void release() = 0;

  void done(const std::string& cause) {
    loop_.post([this, cause] {
      const auto self = std::move(self_);
      std::exchange(events_, {}).on_closed({classify(cause), cause});
    });
  }

 private:
  void read() {
    reading_ = true;
    this->StartRead(&incoming_);
  }

  void on_read(bool ok) {
    const auto slices = std::make_shared<std::vector<grpc::Slice>>();
    ok = ok && !ending_ && incoming_.Dump(slices.get()).ok();
    incoming_.Clear();
    if (!ok) {
      reading_ = false;
      ending_ = true;
      if (writing_) cancel_call();
      return release_if_idle();
    }
    read();
    Payload pieces;
    pieces.reserve(slices->size());
    for (const grpc::Slice& slice : *slices) {
      std::byte* first = borrow(std::as_bytes(std::span(slice.begin(), slice.size()))).data();
      pieces.emplace_back(std::shared_ptr<std::byte>(slices, first), slice.size());
    }
    events_.on_frame(pieces);
  }

  void release_if_idle() {
    if (!reading_ && !writing_ && !std::exchange(released_, true)) release();
  }

  EventLoop& loop_;
  std::shared_ptr<Stream> self_;
  Events events_;
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  bool reading_ = false;
  bool writing_ = false;
  bool ending_ = false;
  bool released_ = false;
};

class ServerCall final : public Call<grpc::ServerGenericBidiReactor> {
 public:
  ServerCall(EventLoop& loop, grpc::CallbackServerContext& context, bool tls)
      : Call(loop), context_(context), tls_(tls) {}

  std::optional<std::string> certified_name() const override {
    return tls_ ? std::optional(common_name(context_.auth_context())) : std::nullopt;
  }

  void OnDone() override { done("the connection closed"); }

 private:
  void cancel_call() override { context_.TryCancel(); }
  void release() override { Finish(grpc::Status::CANCELLED); }

  grpc::CallbackServerContext& context_;
  const bool tls_;
};

class ClientCall final : public Call<grpc::ClientBidiReactor<grpc::ByteBuffer, grpc::ByteBuffer>> {
 public:
  ClientCall(EventLoop& loop, const Address& address, StreamPurpose purpose,
             const StreamSettings& settings)
      : Call(loop),
        stub_(connect(address, settings)),
        method_(purpose == StreamPurpose::kOpen ? kOpenMethod : kResumeMethod),
        tls_(settings.tls.has_value()) {}

  std::optional<std::string> certified_name() const override {
    return tls_ ? std::optional(common_name(context_.auth_context())) : std::nullopt;
  }

  void start(Events events) override {
    stub_.PrepareBidiStreamingCall(&context_, method_, grpc::StubOptions(), this);
    // Operations start on the loop, outside any reaction, and gRPC must wait for them.
    AddHold();
    Call::start(std::move(events));
    StartCall();
  }

  void OnDone(const grpc::Status& status) override {
    const bool explained = !status.ok() && status.error_code() != grpc::StatusCode::CANCELLED;
    done(explained ? printable(status.error_message(), 300) : "the connection closed");
  }

 private:
  // Each attempt has a channel of its own, so gRPC's reconnect backoff never delays one.
  static std::shared_ptr<grpc::Channel> connect(const Address& address,
                                                const StreamSettings& settings) {
    const std::optional<TlsFiles>& tls = settings.tls;
    grpc::ChannelArguments arguments;
    for (const auto& [name, value] : timeout_arguments(settings.failure_timeout))
      arguments.SetInt(name, value);
    arguments.SetMaxReceiveMessageSize(kMaxFrameBytes);
    arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
    arguments.SetInt(GRPC_ARG_ENABLE_RETRIES, 0);
    arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
    arguments.SetInt(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1);
    const char* scheme = "dns:///";
    if (address.is_literal()) scheme = address.text().starts_with('[') ? "ipv6:" : "ipv4:";
    if (tls) arguments.SetSslTargetNameOverride(kCertifiedHost);
    const auto credentials =
        tls ? grpc::SslCredentials({tls->authority, tls->key, tls->certificate})
            : grpc::InsecureChannelCredentials();
    return grpc::CreateCustomChannel(scheme + address.text(), credentials, arguments);
  }

  void cancel_call() override { context_.TryCancel(); }
  void release() override { RemoveHold(); }

  grpc::GenericStub stub_;
  grpc::ClientContext context_;
  const std::string method_;
  const bool tls_;
};

class Service final : public grpc::CallbackGenericService {
 public:
  Service(EventLoop& loop, bool tls, Listener::Accept accept)
      : loop_(loop), tls_(tls), accept_(std::move(accept)) {}

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    const bool opens = context->method() == kOpenMethod;
    if (!opens && context->method() != kResumeMethod)
      return CallbackGenericService::CreateReactor(context);
    const auto call = std::make_shared<ServerCall>(loop_, *context, tls_);
    loop_.post([accept = accept_, call, opens] {
      accept(call, opens ? StreamPurpose::kOpen : StreamPurpose::kResume);
    });
    return call.get();
  }

 private:
  EventLoop& loop_;
  const bool tls_;
  Listener::Accept accept_;
};

}  // namespace

std::shared_ptr<Stream> dial(EventLoop& loop, const Address& address, StreamPurpose purpose,
                             const StreamSettings& settings) {
  return std::make_shared<ClientCall>(
      loop, address.host == "localhost" ? Address{"127.0.0.1", address.port} : address, purpose,
      settings);
}

// gRPC passes on the text of OpenSSL or BoringSSL, and gives no error code.
bool is_tls_mismatch(const std::string& cause) {
  std::string text = lowercase(cause);
  std::ranges::replace(text, '_', ' ');
  return text.find("certificate verify failed") != std::string::npos ||
         text.find("wrong version number") != std::string::npos;
}

struct Listener::State {
  State(EventLoop& loop, bool tls, Accept accept) : service(loop, tls, std::move(accept)) {}

  Service service;
  std::unique_ptr<grpc::Server> server;
};

Listener::Listener(EventLoop& loop, const Address& address, const StreamSettings& settings,
                   Accept accept)
    : state_(std::make_unique<State>(loop, settings.tls.has_value(), std::move(accept))) {
  const Address local = address_to_bind(address);
  check_can_listen(local);

  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  for (const auto& [name, value] : timeout_arguments(settings.failure_timeout))
    builder.AddChannelArgument(name, value);
  builder.SetMaxReceiveMessageSize(kMaxFrameBytes);
  builder.AddListeningPort(local.text(), server_credentials(settings.tls));
  builder.RegisterCallbackGenericService(&state_->service);
  state_->server = start_with_health_service(builder);
  if (!state_->server) throw InvalidArgument(cat("cannot listen on ", local.text(), "."));
}

// Without a grace period, gRPC cuts its connections, and the other end logs an error.
Listener::~Listener() {
  state_->server->Shutdown(std::chrono::system_clock::now() + std::chrono::milliseconds(250));
}

}  // namespace rumor
