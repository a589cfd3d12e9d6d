#include "runtime/discovery/rendezvous.h"

#include <rumor/error.h>

#include "algorithms/membership/startup_barrier.h"
#include "core/util/text.h"
#include "runtime/grpc/request_reply.h"
#include "runtime/grpc/wire.h"
#include "runtime/util/log.h"

namespace rumor {
namespace {

constexpr const char* kEverywhere = "0.0.0.0";

Packet packet_of(const std::vector<Address>& addresses) {
  Packet packet;
  for (const Address& address : addresses) {
    packet.header.mutable_addresses()->add_addresses(address.text());
  }
  return packet;
}

std::vector<Address> addresses_in(const Packet& packet, std::size_t count) {
  std::vector<Address> addresses;
  for (const std::string& text : packet.header.addresses().addresses()) {
    addresses.push_back(read_address(text));
  }
  if (addresses.size() != count || std::ranges::any_of(addresses, &Address::empty)) {
    throw BadFrame("a message that has no place in a rendezvous");
  }
  return addresses;
}

// Only the first peer listens.
Topology star_around_first(const ClusterSpec& cluster) {
  Topology star = cluster.topology;
  const std::size_t size = star.names.size();
  std::vector<Edge> edges(size);
  for (Rank rank = 0; rank < size; ++rank) edges[rank] = {0, rank};
  star.graph = Graph(size, edges);
  star.addresses.resize(size);
  star.addresses[0] = *cluster.rendezvous;
  return star;
}

// Every peer calls rank 0 with its own address. Rank 0 replies to all at once, when it has them
// all. The startup barrier supplies the retries, the timeouts and the messages.
class Rendezvous {
 public:
  Rendezvous(const ClusterSpec& cluster, const ValidatedOptions& options)
      : star_(star_around_first(cluster)),
        rank_(cluster.id()),
        port_(cluster.listen->port),
        log_(cluster.name),
        member_list_(star_, {.name = cluster.name, .id = rank_, .dial_only = rank_ != 0}),
        repair_(member_list_, options.failure_timeout),
        barrier_(member_list_, repair_, options),
        addresses_(star_.names.size()),
        links_({{cluster.credentials.token, RunFingerprint(star_, options, Layout({}))},
                cluster.credentials.tls,
                {},
                Seconds(options.failure_timeout)},
               {cluster.name}, listen_address(), addresses_.size(),
               {std::bind_front(&Rendezvous::objection, this),
                std::bind_front(&Rendezvous::make_request, this),
                std::bind_front(&Rendezvous::on_request, this),
                std::bind_front(&Rendezvous::on_reply, this),
                std::bind_front(&Rendezvous::on_end, this),
                std::bind_front(&Rendezvous::on_tick, this)}) {}

  std::vector<Address> wait(const std::function<bool()>& interrupted) {
    links_.wait([this] { return done_ || failure_; }, interrupted);
    // After a failure, rank 0 stays a moment to tell the peers that have yet to call.
    links_.drain(
        failure_ ? std::optional(kLingerAtStart) : std::nullopt,
        [this] { return barrier_.is_complete(); }, interrupted);
    if (failure_) throw PeerFailure(*failure_);
    return addresses_;
  }

 private:
  const Address& centre() const { return star_.addresses[0]; }

  std::optional<Address> listen_address() const {
    if (rank_ != 0) return std::nullopt;
    return centre().is_loopback() ? centre() : Address{kEverywhere, centre().port};
  }

  // An unknown name passes, because its fingerprint will give a better account of what is wrong.
  std::optional<std::string> objection(const Hello& hello) const {
    const Rank id = star_.id_of(hello.name);
    if (id >= addresses_.size() || barrier_.expects(id)) return std::nullopt;
    return "a peer of that name has been here already";
  }

  Packet make_request(LinkId link) {
    barrier_.on_open(0);
    open_[link] = 0;
    return packet_of({{local_host_toward(centre()), port_}});
  }

  std::optional<Packet> on_request(LinkId link, const std::string& caller, const Packet& request) {
    const Rank id = star_.id_of(caller);
    if (!barrier_.expects(id)) throw BadFrame("a request that the rendezvous did not expect");
    addresses_[id] = addresses_in(request, 1)[0];
    addresses_[0] = {"127.0.0.1", port_};
    barrier_.on_open(id);
    open_[link] = id;
    if (failure_) {
      links_.refuse(link, *failure_);
    } else if (std::ranges::none_of(addresses_, &Address::empty)) {
      for (const auto& [waiting, rank] : open_) links_.reply(waiting, packet_of(addresses_));
      done_ = true;
    }
    return std::nullopt;
  }

  void on_reply(LinkId /*link*/, const Packet& reply) {
    if (done_ || failure_) return;
    addresses_ = addresses_in(reply, addresses_.size());
    done_ = true;
  }

  void on_end(LinkId link, const std::string& name, const LinkEnd& end) {
    if (const auto open = open_.extract(link)) {
      return fail(end.kind == LinkEnd::Kind::kRefused
                      ? end.text
                      : cat("lost ", member_list_.describe(open.mapped()),
                            " at the rendezvous: ", end.text, "."));
    }
    if (rank_ != 0) repair_.on_failed_dial(0, false);
    barrier_.on_unopened(rank_ == 0 ? star_.id_of(name) : 0, end);
  }

  void on_tick(Seconds elapsed) {
    repair_.tick(elapsed.count());
    Actions actions;
    barrier_.reach(actions);
    if (const auto reason = barrier_.watch(actions)) fail(*reason);
    if (!actions.dials.empty()) links_.call({star_.names[0], centre()});
    for (const Notice& notice : actions.notices) log_.info(notice.text);
  }

  void fail(const std::string& reason) {
    if (failure_ || done_) return;
    failure_ = reason;
    for (const auto& [link, rank] : std::exchange(open_, {})) links_.refuse(link, reason);
  }

  const Topology star_;
  const Rank rank_;
  const std::uint16_t port_;
  const Log log_;
  MemberList member_list_;
  OverlayRepair repair_;
  StartupBarrier barrier_;
  std::map<LinkId, Rank> open_;
  std::vector<Address> addresses_;
  // Once either of these is set, neither changes.
  bool done_ = false;
  std::optional<std::string> failure_;
  RequestReply links_;
};

}  // namespace

ClusterSpec meet_at_rendezvous(ClusterSpec cluster, const ValidatedOptions& options) {
  if (!cluster.rendezvous) return cluster;
  const Address& centre = *cluster.rendezvous;
  const std::string own_host = centre.host == "localhost" ? "127.0.0.1" : centre.host;
  cluster.port = std::make_shared<PortReservation>(centre.is_loopback() ? own_host : kEverywhere);
  cluster.listen = cluster.port->address();
  try {
    cluster.topology.addresses = Rendezvous(cluster, options).wait(options.interrupted);
  } catch (const InvalidArgument& cannot_listen) {
    throw InvalidArgument(
        cat(cannot_listen.what(), " RUMOR_RENDEZVOUS=HOST:PORT sets where peers meet."));
  }
  // A peer that reached rank 0 by loopback is on its machine, and so is wherever we found rank 0.
  for (Address& address : cluster.topology.addresses) {
    if (address.is_loopback()) address.host = centre.host;
  }
  cluster.address = cluster.topology.addresses[cluster.id()];
  return cluster;
}

}  // namespace rumor
