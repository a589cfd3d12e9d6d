#pragma once

#include <array>
#include <deque>
#include <functional>
#include <map>
#include <optional>
#include <set>
#include <variant>
#include <vector>

#include "algorithms/node/engine_context.h"
#include "core/util/random.h"
#include "runtime/peer/connection_table.h"

namespace rumor::test {

/// Links in memory, with the handshake, the delays and the silence of real ones. Hosts are numbered
/// by the caller. It keeps no queue of events: `schedule` is told when to call `deliver`.
class SimLinks {
 public:
  struct Host {
    ConnectionTable* connections = nullptr;  ///< Null while no process runs there.
    const Node* node = nullptr;
    bool frozen = false;
  };
  /// May change a message. If it returns false, the link breaks as after a bad frame.
  using Filter = std::function<bool(std::size_t from, std::size_t to, Message& message)>;
  /// If it returns true, the message and all behind it on its link wait for a later tick.
  using Holder = std::function<bool(std::size_t to, const Message& message)>;

  SimLinks(const EngineContext& context, std::function<void(LinkId)> schedule_delivery)
      : context_(context), schedule_delivery_(std::move(schedule_delivery)) {}

  Host& host(std::size_t number) { return hosts_[number]; }
  void set_holder(Holder holder) { holder_ = std::move(holder); }
  void set_filter(Filter filter) { filter_ = std::move(filter); }

  /// With no `to`, nobody listens at that address.
  LinkId dial(std::size_t from, std::optional<std::size_t> to);
  void send(LinkId link, Message message);
  void cancel(LinkId link);

  /// Hands the next thing on its way to that end. Returns the host that got it, if any did.
  std::optional<std::size_t> deliver(LinkId link);
  /// Ends the links that have been silent for too long.
  void tick(double seconds);

  /// Closes a host's links. If `quietly`, the other ends hear nothing.
  void drop(std::size_t host, bool quietly);
  /// Closes the link between two hosts, or their handshake. Both ends hear of it.
  void reset(std::size_t a, std::size_t b);
  /// While an edge is cut, what is on its way waits.
  void set_cut(std::size_t a, std::size_t b, bool cut);
  /// The most messages that count, and are on their way to one end.
  std::size_t longest_queue(const std::function<bool(const Message&)>& counts) const;

 private:
  struct Accept {};
  using Item = std::variant<Hello, Accept, Message, LinkEnd>;

  // A dialer's end has an even id, and the listener's the next.
  struct End {
    std::size_t host = 0;
    std::size_t other = 0;
    std::deque<Item> inbox{};
    std::size_t parked = 0;  // Deliveries that came due while nothing got through.
    double silence = 0;
    Hello remote{};
  };

  void push(LinkId to, Item item);
  void close(LinkId link, const LinkEnd& own, const LinkEnd& theirs);
  void on_hello(LinkId link, const Hello& hello);
  void on_message(LinkId link, Message message);
  bool is_blocked(const End& end);

  const EngineContext& context_;
  const std::function<void(LinkId)> schedule_delivery_;
  Filter filter_;
  Holder holder_;
  std::map<std::size_t, Host> hosts_;
  std::map<LinkId, End> ends_;
  std::set<std::pair<std::size_t, std::size_t>> cuts_;
  LinkId next_id_ = 0;
};

}  // namespace rumor::test
