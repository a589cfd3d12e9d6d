#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "algorithms/node/node.h"
#include "runtime/peer/link_id.h"
#include "runtime/util/log.h"

namespace rumor {

/// A network. It reports back to the Switchboard, but never from inside one of these calls.
class Carrier {
 public:
  virtual ~Carrier() = default;
  virtual LinkId dial(const std::string& name, const Address& address) = 0;
  /// A Leave is the last message on its link.
  virtual void send(LinkId link, Message message) = 0;
  /// Drops the link. Messages on their way may be lost.
  virtual void cancel(LinkId link) = 0;
};

/// Keeps a node at one link a peer, though both ends may dial at once, and carries out its orders.
/// News of a link that has been replaced or dropped is ignored.
class Switchboard {
 public:
  struct Line {
    LinkId link = 0;
    std::uint64_t instance = 0;
    Rank dialer = 0;
    std::string name{};
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_received = 0;
  };

  /// `node` and `carrier` must outlive this.
  Switchboard(Node& node, Carrier& carrier, Log log)
      : node_(node), carrier_(carrier), log_(std::move(log)) {}

  /// Why that link should not open, if so.
  std::optional<std::string> objection(LinkId link, const Greeting& greeting) const;
  void on_open(LinkId link, const Greeting& greeting);
  /// `verdict` is what `screen` has said of the message.
  void on_message(LinkId link, Message message, const std::optional<std::string>& verdict);
  /// `name` is the one that the other end gave, if any.
  void on_end(LinkId link, const std::string& name, const LinkEnd& end);

  /// Call after any other input to the node.
  void flush();

  /// The open links, by neighbour.
  const std::map<Rank, Line>& lines() const { return lines_; }
  bool is_open(LinkId link) const { return peer_on(link).has_value(); }

  /// Of payloads.
  std::uint64_t bytes_sent() const { return bytes_sent_; }
  std::uint64_t bytes_received() const { return bytes_received_; }

 private:
  Rank id_of(const std::string& name) const { return node_.roster().topology().id_of(name); }
  Rank dialer_of(LinkId link, Rank other) const;
  std::optional<Rank> peer_on(LinkId link) const;

  Node& node_;
  Carrier& carrier_;
  Log log_;
  std::map<Rank, Line> lines_;
  std::map<LinkId, Rank> dials_;
  std::uint64_t bytes_sent_ = 0;
  std::uint64_t bytes_received_ = 0;
};

}  // namespace rumor
