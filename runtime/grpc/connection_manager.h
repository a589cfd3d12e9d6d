#pragma once

#include <atomic>
#include <functional>
#include <future>
#include <map>
#include <memory>
#include <optional>
#include <string>

#include "runtime/discovery/ports.h"
#include "runtime/grpc/link.h"
#include "runtime/relay/relay_client.h"
#include "runtime/resume/link_recovery.h"

namespace rumor {

/// How often a wait asks whether it is interrupted.
inline constexpr Seconds kPollInterval{0.05};
/// How long a peer that has failed stays, so that its neighbours learn why. It stays longer at the
/// start, when some may not have connected yet.
inline constexpr Seconds kLinger{0.4};
inline constexpr Seconds kLingerAtStart{2};

/// Dials, accepts and runs links, on its own event loop. Its owner decides which links there should
/// be. Any thread may call the public methods, but `wait_until_parted` and the destructor must not
/// run on the loop.
class ConnectionManager {
 public:
  /// `callers` is how many peers are expected to dial in at once. `overhead` and `owner` must
  /// outlive this.
  ConnectionManager(LinkSettings settings, const std::optional<Address>& listen,
                    std::size_t callers, Overhead& overhead, LinkOwner& owner);
  /// Cancels the links that remain.
  ~ConnectionManager();

  /// An empty `name` stands for whoever answers. An empty `address` needs a relay, and leads there.
  LinkId dial(const std::string& name, const Address& address);
  /// A `leave` is the last packet on its link.
  void send(LinkId link, Packet packet);
  /// Sends a packet, and then a `leave`.
  void send_last(LinkId link, Packet packet);
  void abort(LinkId link, const std::string& reason);
  void cancel(LinkId link);
  /// Call this only on the loop.
  std::optional<double> round_trip(LinkId link) const;

  /// Waits until each `leave` or refusal has reached the other end, and `done` returns true. It
  /// gives up when `patience` is over, or when `interrupted` returns true. Without `patience`, it
  /// waits as long as the other ends are alive.
  void wait_until_parted(std::optional<Seconds> patience, const std::function<bool()>& done,
                         const std::function<bool()>& interrupted);

 private:
  void listen_on(const Address& address);
  StreamHandle open(const std::string& name, const Address& address, StreamPurpose purpose);
  StreamHandle start(std::shared_ptr<Stream> stream);
  void add(LinkId id, StreamHandle stream, const std::optional<std::string>& dialed);
  void accept(std::shared_ptr<Stream> stream, StreamPurpose purpose);
  void after_close();
  void maintain_links(Seconds elapsed);
  void with_link(LinkId id, std::function<void(Link&)> action);
  void tick();
  bool is_parting();

  const LinkSettings settings_;
  const std::size_t most_unproven_;
  Overhead& overhead_;
  LinkOwner& owner_;
  std::atomic<LinkId> last_id_ = 0;

  // Only the loop touches these.
  std::map<LinkId, Link> links_;
  LinkRecovery recovery_;
  std::size_t open_streams_ = 0;
  bool stopping_ = false;
  std::optional<std::promise<void>> emptied_;
  std::chrono::steady_clock::time_point last_tick_ = std::chrono::steady_clock::now();

  std::optional<RelayClient> relay_;
  EventLoop loop_;
  std::optional<PortReservation> port_for_relay_;
  std::optional<Listener> listener_;
};

}  // namespace rumor
