#include "runtime/discovery/rendezvous.h"

#include <rumor/error.h>

#include <condition_variable>
#include <mutex>

#include "algorithms/membership/startup_barrier.h"
#include "core/util/text.h"
#include "runtime/grpc/connection_manager.h"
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

class Meeting : private ConnectionManager::Owner {
 public:
  Meeting(const ClusterSpec& cluster, const ValidatedOptions& options, std::uint16_t port)
      : star_(star_around_first(cluster)),
        rank_(cluster.id()),
        port_(port),
        log_(cluster.name),
        member_list_(star_, {.name = cluster.name, .id = rank_, .dial_only = rank_ != 0}),
        repair_(member_list_, options.failure_timeout),
        barrier_(member_list_, repair_, options),
        addresses_(star_.names.size()) {
    std::optional<Address> listen;
    if (rank_ == 0) {
      listen = centre().is_loopback() ? centre() : Address{kEverywhere, centre().port};
      addresses_[0] = {"127.0.0.1", port};
    }
    LinkSettings settings{{cluster.credentials.token, RunFingerprint(star_, options, Layout({}))},
                          cluster.credentials.tls,
                          {},
                          Seconds(options.failure_timeout)};
    try {
      const std::scoped_lock lock(mutex_);
      manager_.emplace(std::move(settings), listen, addresses_.size(), overhead_,
                       static_cast<ConnectionManager::Owner&>(*this));
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(
          cat(error.what(), " RUMOR_RENDEZVOUS=HOST:PORT sets where peers meet."));
    }
  }

  std::vector<Address> wait(const std::function<bool()>& interrupted) {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kPollInterval, [&] { return done_ || failure_; })) {
      lock.unlock();
      if (interrupted && interrupted()) throw Interrupted("interrupted.");
      lock.lock();
    }
    const std::optional<std::string> failure = failure_;
    lock.unlock();
    const auto all_told = [this] {
      const std::scoped_lock inner(mutex_);
      return barrier_.is_complete();
    };
    manager_->wait_until_parted(failure ? std::optional(kLingerAtStart) : std::nullopt, all_told,
                                interrupted);
    if (failure) throw PeerFailure(*failure);
    return addresses_;
  }

 private:
  const Address& centre() const { return star_.addresses[0]; }

  Hello hello() override { return {star_.names[rank_]}; }

  // A stranger's terms say more about what is wrong than its name does.
  std::optional<std::string> objection(LinkId /*link*/, const Hello& hello) override {
    const std::scoped_lock lock(mutex_);
    const Rank id = star_.id_of(hello.name);
    if (id >= addresses_.size() || barrier_.expects(id)) return std::nullopt;
    return "a peer of that name has been here already";
  }

  void on_open(LinkId link, const Hello& hello) override {
    const std::scoped_lock lock(mutex_);
    const Rank id = star_.id_of(hello.name);
    if (!barrier_.expects(id)) return manager_->cancel(link);
    barrier_.on_open(id);
    if (failure_) return manager_->abort(link, *failure_);
    links_[link] = id;
    if (rank_ != 0) manager_->send(link, packet_of({{local_host_toward(centre()), port_}}));
  }

  void on_packet(LinkId link, Packet packet, bool /*admin_client*/) override {
    const std::scoped_lock lock(mutex_);
    if (!links_.contains(link)) return manager_->cancel(link);
    if (done_) return;
    if (rank_ == 0) {
      addresses_[links_[link]] = addresses_in(packet, 1)[0];
      if (std::ranges::any_of(addresses_, &Address::empty)) return;
      for (const auto& [admin_client, rank] : links_) {
        manager_->send(admin_client, packet_of(addresses_));
        manager_->send(admin_client, to_packet(Leave{}));
      }
    } else if (addresses_[0].empty() || !packet.header.has_leave()) {
      addresses_ = addresses_in(packet, addresses_.size());
      return;
    }
    done_ = true;
    changed_.notify_all();
  }

  void on_end(LinkId link, const std::string& name, const LinkEnd& end) override {
    const std::scoped_lock lock(mutex_);
    if (const auto open = links_.extract(link)) {
      return fail(end.kind == LinkEnd::Kind::kRefused
                      ? end.text
                      : cat("lost ", member_list_.describe(open.mapped()),
                            " at the rendezvous: ", end.text, "."));
    }
    const Rank id = rank_ == 0 ? star_.id_of(name) : 0;
    if (rank_ != 0) repair_.on_failed_dial(id, false);
    barrier_.on_unopened(id, end);
  }

  void on_tick(Seconds elapsed) override {
    const std::scoped_lock lock(mutex_);
    repair_.tick(elapsed.count());
    Actions actions;
    barrier_.reach(actions);
    if (const auto reason = barrier_.watch(actions)) fail(*reason);
    if (!actions.dials.empty()) manager_->dial(star_.names[0], centre());
    for (const Notice& notice : actions.notices) log_.info(notice.text);
  }

  void on_error(const std::string& error) override {
    const std::scoped_lock lock(mutex_);
    fail(cat("peer ", quote(star_.names[rank_]), " failed: ", error));
  }

  void fail(const std::string& reason) {
    if (failure_ || done_) return;
    failure_ = reason;
    for (const auto& [link, rank] : std::exchange(links_, {})) manager_->abort(link, reason);
    changed_.notify_all();
  }

  const Topology star_;
  const Rank rank_;
  const std::uint16_t port_;
  const Log log_;
  Overhead overhead_;
  std::mutex mutex_;
  std::condition_variable changed_;
  MemberList member_list_;
  OverlayRepair repair_;
  StartupBarrier barrier_;
  std::map<LinkId, Rank> links_;
  std::vector<Address> addresses_;
  bool done_ = false;
  std::optional<std::string> failure_;
  std::optional<ConnectionManager> manager_;
};

}  // namespace

ClusterSpec meet(ClusterSpec cluster, const ValidatedOptions& options,
                 const std::function<bool()>& interrupted) {
  if (!cluster.rendezvous) return cluster;
  const Address& centre = *cluster.rendezvous;
  const std::string own_host = centre.host == "localhost" ? "127.0.0.1" : centre.host;
  cluster.port = std::make_shared<PortReservation>(centre.is_loopback() ? own_host : kEverywhere);
  cluster.listen = cluster.port->address();
  cluster.topology.addresses = Meeting(cluster, options, cluster.listen->port).wait(interrupted);
  // A peer that reached rank 0 by loopback is on its machine, and so is wherever we found rank 0.
  for (Address& address : cluster.topology.addresses) {
    if (address.is_loopback()) address.host = centre.host;
  }
  cluster.address = cluster.topology.addresses[cluster.id()];
  return cluster;
}

}  // namespace rumor
