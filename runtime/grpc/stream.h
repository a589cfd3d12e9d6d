#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "core/buffer/pieces.h"
#include "runtime/grpc/event_loop.h"
#include "runtime/security/certificates.h"
#include "topology/address.h"

// Wraps gRPC as streams of frames on an event loop.
namespace rumor {

inline constexpr std::size_t kMaxFrameBytes = std::size_t{2} << 20;

/// The bytes on all of a peer's streams that were not payload. Any thread may read them.
struct Overhead {
  std::atomic<std::uint64_t> sent = 0;
  std::atomic<std::uint64_t> received = 0;
};

/// Why a stream has closed.
struct StreamEnd {
  enum class Kind {
    kBroken,       ///< The connection was closed or reset.
    kUnreachable,  ///< Nothing has reached the other end, which may well be alive.
    kGone,         ///< The other end's machine or the relay says that its process is not there.
    kRefused,      ///< The relay does not admit us. `cause` is a whole sentence.
  };
  Kind kind = Kind::kBroken;
  std::string cause{};
};

/// Whether a stream opens a link, or carries on one whose stream has failed.
enum class StreamPurpose { kOpen, kResume };

struct StreamSettings {
  std::optional<TlsFiles> tls;
  /// gRPC's own timeouts are set above this, so that the link decides when it is lost.
  Seconds failure_timeout;
};

/// One bidirectional call. Use it only on the loop, where its events also run.
class Stream {
 public:
  struct Events {
    /// The pieces are in gRPC's own memory, which stays valid as long as any piece exists.
    std::function<void(Pieces)> on_frame;
    std::function<void()> on_written;
    /// This is the last event, and it always comes.
    std::function<void(const StreamEnd&)> on_closed;
  };

  virtual ~Stream() = default;

  /// Call this once, right after the stream is made.
  virtual void start(Events events) = 0;
  /// Sends these pieces as one frame, without copying them. Wait for `on_written` before the next.
  virtual void write(const Payload& frame) = 0;
  /// Ends the call. Frames on their way may be lost.
  virtual void cancel() = 0;
  /// With TLS, the common name in the other end's certificate. Call it in `on_frame`.
  virtual std::optional<std::string> certified_name() const = 0;
};

/// Opens a call. If nothing answers, the stream closes.
std::shared_ptr<Stream> dial(EventLoop& loop, const Address& address, StreamPurpose purpose,
                             const StreamSettings& settings);

/// Whether a stream closed because the other end has no TLS, or trusts another authority.
bool is_tls_mismatch(const std::string& cause);

/// Accepts calls.
class Listener {
 public:
  using Accept = std::function<void(std::shared_ptr<Stream>, StreamPurpose)>;

  /// Listens on `address_to_bind(address)`. Throws InvalidArgument if it cannot. `accept` runs on
  /// the loop.
  Listener(EventLoop& loop, const Address& address, const StreamSettings& settings, Accept accept);
  /// Waits until the accepted streams have closed, so it must not run on the loop.
  ~Listener();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace rumor
