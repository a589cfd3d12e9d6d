#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>

#include "algorithms/node/node.h"
#include "runtime/util/log.h"

namespace rumor {

/// A network that an engine sends on. It reports back to the ConnectionTable, but never from inside
/// one of these calls.
class Transport {
 public:
  virtual ~Transport() = default;
  virtual LinkId dial(const std::string& name, const Address& address) = 0;
  /// A Leave is the last message on its link.
  virtual void send(LinkId link, Message message) = 0;
  /// Drops the link. Messages on their way may be lost.
  virtual void cancel(LinkId link) = 0;
};

/// Sits between a node and its transport. It keeps one link per peer even if both ends dial at
/// once, and carries out the node's actions. It ignores events on a link that has been replaced or
/// dropped.
class ConnectionTable {
 public:
  struct Connection {
    LinkId link = 0;
    std::uint64_t instance = 0;
    Rank dialer = 0;
    std::string name{};
    std::uint64_t bytes_sent = 0;
    std::uint64_t bytes_received = 0;
  };

  /// `node` and `transport` must outlive this.
  ConnectionTable(Node& node, Transport& transport, Log log)
      : node_(node), transport_(transport), log_(std::move(log)) {}

  /// Returns the reason why that link must not open, if there is one.
  std::optional<std::string> objection(LinkId link, const Hello& hello) const;
  void on_open(LinkId link, const Hello& hello);
  /// `error` is what `validate` returned for the message.
  void on_message(LinkId link, Message message, const std::optional<std::string>& error);
  /// `name` is the one that the other end gave, if any.
  void on_end(LinkId link, const std::string& name, const LinkEnd& end);

  /// Carries out the node's actions. Call it after any other input to the node.
  void flush();

  /// The open links, by neighbour.
  const std::map<Rank, Connection>& open() const { return open_; }
  bool is_open(LinkId link) const { return peer_on(link).has_value(); }

  /// These count payloads only.
  std::uint64_t bytes_sent() const { return bytes_sent_; }
  std::uint64_t bytes_received() const { return bytes_received_; }

 private:
  Rank id_of(const std::string& name) const { return node_.member_list().topology().id_of(name); }
  Rank dialer_of(LinkId link, Rank other) const;
  std::optional<Rank> peer_on(LinkId link) const;

  Node& node_;
  Transport& transport_;
  Log log_;
  std::map<Rank, Connection> open_;
  std::map<LinkId, Rank> dials_;
  std::map<Rank, std::vector<std::string>> differences_;  // Those that have been logged.
  std::uint64_t bytes_sent_ = 0;
  std::uint64_t bytes_received_ = 0;
};

}  // namespace rumor
