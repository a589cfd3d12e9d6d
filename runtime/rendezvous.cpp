#include "runtime/rendezvous.h"

#include <rumor/error.h>

#include <condition_variable>
#include <mutex>

#include "core/text.h"
#include "runtime/mesh.h"
#include "runtime/wire.h"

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
  try {
    for (const std::string& text : packet.header.addresses().addresses()) {
      addresses.push_back(Address::parse(text));
    }
  } catch (const InvalidArgument& error) {
    throw BadFrame(cat("the address ", error.what()));
  }
  if (addresses.size() != count) throw BadFrame("a message that has no place in a rendezvous");
  return addresses;
}

Placement star_around_first(const Placement& placement) {
  Placement star = placement;
  const std::size_t size = star.topology.names.size();
  const Address& centre = *placement.rendezvous;
  std::vector<Edge> edges(size);
  for (Rank rank = 0; rank < size; ++rank) edges[rank] = {0, rank};
  star.topology.graph = Graph(size, edges);
  star.topology.addresses = {centre};
  if (star.rank == 0)
    star.listen = centre.is_loopback() ? centre : Address{kEverywhere, centre.port};
  return star;
}

class Meeting {
 public:
  Meeting(const Placement& placement, const Rules& rules, const std::function<bool()>& interrupted)
      : star_(star_around_first(placement)),
        interrupted_(interrupted),
        addresses_(star_.topology.names.size()) {
    Mesh::Events events;
    events.on_connected = [this] { update([&] { connected_ = true; }); };
    events.on_packet = [this](Rank from, const Packet& packet) {
      update([&] { take(from, packet); });
    };
    events.on_failure = [this](const std::string& reason) { update([&] { failure_ = reason; }); };
    LinkSettings settings{Identity(star_, rules, Layout({})), {}, Seconds(rules.failure_timeout)};
    try {
      mesh_.emplace(star_, std::move(settings), Seconds(rules.start_timeout), overhead_,
                    Log(star_.name()), std::move(events));
    } catch (const InvalidArgument& error) {
      throw InvalidArgument(
          cat(error.what(), " RUMOR_RENDEZVOUS=HOST:PORT sets where peers meet."));
    }
  }

  std::vector<Address> exchange(std::uint16_t port) {
    wait_until([this] { return connected_; });
    if (star_.rank == 0) {
      host(port);
    } else {
      mesh_->send({{0, packet_of({{local_host_toward(*star_.rendezvous), port}})}});
      wait_until([this] { return addresses_[0].port != 0; });
    }
    mesh_->wait_until_parted(std::nullopt, interrupted_);
    mesh_.reset();
    return addresses_;
  }

 private:
  void host(std::uint16_t port) {
    update([&] { addresses_[0] = {"127.0.0.1", port}; });
    wait_until([this] { return std::ranges::count(addresses_, 0, &Address::port) == 0; });
    const Packet answer = packet_of(addresses_);
    std::vector<std::pair<Rank, Packet>> packets;
    for (Rank rank = 1; rank < addresses_.size(); ++rank) {
      packets.emplace_back(rank, answer);
      packets.emplace_back(rank, to_packet(Leave{}));
    }
    mesh_->send(std::move(packets));
  }

  void take(Rank from, const Packet& packet) {
    const bool first = addresses_[from].port == 0;
    if (!first && from == 0 && packet.header.has_leave()) return;
    if (!first) throw BadFrame("its address twice");
    if (from == 0) {
      addresses_ = addresses_in(packet, addresses_.size());
    } else {
      addresses_[from] = addresses_in(packet, 1)[0];
    }
  }

  void update(const std::function<void()>& change) {
    const std::scoped_lock lock(mutex_);
    change();
    changed_.notify_all();
  }

  void wait_until(const std::function<bool()>& done) {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kPollInterval, [&] { return done() || failure_; })) {
      lock.unlock();
      if (interrupted_ && interrupted_()) throw Interrupted("interrupted.");
      lock.lock();
    }
    if (!failure_) return;
    lock.unlock();
    mesh_->wait_until_parted(kLingerAtStart, interrupted_);
    throw PeerFailure(*failure_);
  }

  const Placement star_;
  const std::function<bool()>& interrupted_;
  Overhead overhead_;
  std::mutex mutex_;
  std::condition_variable changed_;
  bool connected_ = false;
  std::optional<std::string> failure_;
  std::vector<Address> addresses_;
  std::optional<Mesh> mesh_;
};

}  // namespace

Placement meet(Placement placement, const Rules& rules, const std::function<bool()>& interrupted) {
  if (!placement.rendezvous) return placement;
  const Address& centre = *placement.rendezvous;
  const std::string own_host = centre.host == "localhost" ? "127.0.0.1" : centre.host;
  placement.port = std::make_shared<PortReservation>(centre.is_loopback() ? own_host : kEverywhere);
  placement.topology.addresses =
      Meeting(placement, rules, interrupted).exchange(placement.port->address().port);
  placement.listen = placement.port->address();
  // A peer that reached rank 0 by loopback is on its machine, and so is wherever we found rank 0.
  for (Address& address : placement.topology.addresses) {
    if (address.is_loopback()) address.host = centre.host;
  }
  return placement;
}

}  // namespace rumor
