#pragma once

#include <condition_variable>
#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "runtime/link.h"
#include "runtime/log.h"

namespace rumor {

/// How often a wait asks whether it is interrupted.
inline constexpr Seconds kPollInterval{0.05};
/// How long a peer that has failed stays, so that its neighbours learn why. At the start, some may
/// not have connected yet.
inline constexpr Seconds kLinger{0.4};
inline constexpr Seconds kLingerAtStart{2};

/// A peer's links to its neighbours, on an event loop of their own: dials and accepts them, watches
/// them, and passes on the news of a failure. Any thread may call the public methods.
class Mesh : private Link::Owner {
 public:
  /// These run on the loop.
  struct Events {
    std::function<void()> on_connected;                ///< To all neighbours.
    std::function<void(Rank from, Packet)> on_packet;  ///< May throw BadFrame.
    /// At most once. The mesh has begun to abort.
    std::function<void(const std::string& reason)> on_failure;
  };

  /// Starts to listen and dial. `placement` and `overhead` must outlive the mesh.
  Mesh(const Placement& placement, LinkSettings settings, Seconds start_timeout, Overhead& overhead,
       Log log, Events events);
  /// Cancels the links that remain.
  ~Mesh() override;

  /// Needs `on_connected` to have come. A `leave` is the last packet on its link.
  void send(std::vector<std::pair<Rank, Packet>> packets);
  /// Tells the neighbours that the run is over, also those that connect from now on.
  void abort(const std::string& reason);
  /// Waits until every neighbour's link has closed for good, `patience` is over or `interrupted`
  /// says so. With no patience, it waits for as long as the neighbours are alive and receiving.
  void wait_until_parted(std::optional<Seconds> patience, const std::function<bool()>& interrupted);

 private:
  struct Neighbour {
    enum class State { kAwaited, kLinked, kEnded };

    Rank rank = 0;
    State state = State::kAwaited;
    Link* link = nullptr;  // While awaited, the attempt that we have dialed.
    Seconds next_dial{0};
    std::string last_error = "it has not dialed";
    // A stranger in its name was refused, for this reason.
    std::optional<std::string> refusal{};
    Seconds refusal_deadline{0};
  };

  bool is_too_early(const Link& link) override;
  void on_open(Link& link) override;
  void on_packet(Link& link, Packet packet) override;
  void on_end(Link& link, const LinkEnd& end) override;
  void on_closed(Link& link) override;

  void accept(const std::shared_ptr<Stream>& stream);
  void tick();
  void await(Neighbour& neighbour, bool report);
  void on_failed_attempt(Neighbour& neighbour, Link& link, const LinkEnd& end);
  void fail(const std::string& reason);
  void spread_abort(const std::string& reason);
  void publish_state();

  Neighbour* find(const Link& link);
  bool is_connected() const;
  std::string who(const Neighbour& neighbour) const;

  const Placement& placement_;
  const LinkSettings settings_;
  const Seconds start_timeout_;
  const Log log_;
  const Events events_;
  Overhead& overhead_;

  // The loop's own.
  std::vector<Neighbour> neighbours_;
  std::list<Link> links_;
  std::optional<std::string> abort_reason_;
  bool leaving_ = false;
  bool stopping_ = false;
  std::chrono::steady_clock::time_point last_tick_ = std::chrono::steady_clock::now();
  Seconds age_{0};
  Seconds next_report_;

  // What other threads wait for.
  std::mutex mutex_;
  std::condition_variable changed_;
  bool parted_ = false;
  bool stopped_ = false;

  EventLoop loop_;
  std::optional<Listener> listener_;
};

}  // namespace rumor
