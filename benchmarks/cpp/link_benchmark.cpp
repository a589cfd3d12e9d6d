// The rate of one link on loopback, with its frames and checksums, beside that of a bare TCP
// socket. Both carry the same diffs of 8 MiB.

#include <netinet/in.h>
#include <sys/socket.h>

#include <algorithm>
#include <future>
#include <iostream>
#include <thread>

#include "core/util/invariant.h"
#include "runtime/discovery/ports.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/grpc/wire.h"
#include "runtime/util/command.h"

namespace rumor {
namespace {

constexpr std::size_t kParts = 32;
constexpr std::size_t kDiffs = 200;
constexpr std::size_t kInFlight = 2;
constexpr int kRepeats = 7;

Payload make_diff() {
  Payload diff(kParts);
  for (Bytes& part : diff) part = zeroed_floats(BytesPool::kSlabBytes / sizeof(float));
  return diff;
}

double gigabytes_per_second(const std::function<void()>& send_all) {
  const auto start = std::chrono::steady_clock::now();
  send_all();
  const Seconds elapsed = std::chrono::steady_clock::now() - start;
  return kDiffs * kParts * BytesPool::kSlabBytes / elapsed.count() / 1e9;
}

// The sender sends a diff for each answer, and the receiver answers each diff.
class End final : public LinkOwner {
 public:
  End(std::string name, const std::optional<Address>& listen)
      : name_(std::move(name)),
        manager_({{"token",
                   RunFingerprint(make_topology("ring", 2, ""), ValidatedOptions({}), Layout({}))},
                  std::nullopt,
                  kListLimits,
                  Seconds(10)},
                 listen, 1, overhead_, *this) {}

  double measure(const Address& address) {
    const LinkId link = manager_.dial("peer0", address);
    opened_.get_future().wait();
    return gigabytes_per_second([&] {
      for (std::size_t i = 0; i < kInFlight; ++i) send(link);
      done_.get_future().wait();
    });
  }

 private:
  void send(LinkId link) { manager_.send(link, to_packet(Publication{.payload = diff_})); }

  Hello hello() override { return {name_, 1}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*other*/) override {
    return std::nullopt;
  }
  void on_open(LinkId /*link*/, const Hello& /*other*/, bool /*dialed*/) override {
    opened_.set_value();
  }
  void on_packet(LinkId link, Packet packet, bool /*admin_client*/) override {
    if (packet.header.has_publication()) return manager_.send(link, to_packet(ResultFetch{}));
    if (++answers_ + kInFlight <= kDiffs) send(link);
    if (answers_ == kDiffs) done_.set_value();
  }
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& /*end*/) override {}
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& error) override { std::cerr << error << "\n"; }

  const std::string name_;
  const Payload diff_ = make_diff();
  std::size_t answers_ = 0;
  std::promise<void> opened_;
  std::promise<void> done_;
  Overhead overhead_;
  ConnectionManager manager_;
};

double measure_link() {
  const PortReservation port;
  const End receiver("peer0", port.address());
  return End("peer1", std::nullopt).measure(port.address());
}

double measure_socket() {
  const Descriptor listener(socket(AF_INET, SOCK_STREAM, 0));
  const Descriptor sender(socket(AF_INET, SOCK_STREAM, 0));
  sockaddr_in place = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
  auto* address = reinterpret_cast<sockaddr*>(&place);
  socklen_t size = sizeof place;
  RUMOR_ASSERT(bind(listener.get(), address, size) == 0 && listen(listener.get(), 1) == 0 &&
               getsockname(listener.get(), address, &size) == 0 &&
               connect(sender.get(), address, size) == 0);
  const Descriptor receiver(accept(listener.get(), nullptr, nullptr));
  const auto move_all = [](const Payload& diff, const auto& move) {
    for (std::size_t i = 0; i < kDiffs * kParts; ++i) {
      const Bytes& part = diff[i % kParts];
      RUMOR_ASSERT(move(part) == std::ssize(part.as()));
    }
  };
  const Payload sent = make_diff();
  const Payload received = make_diff();
  return gigabytes_per_second([&] {
    const std::jthread reader([&] {
      move_all(received, [&](const Bytes& it) {
        return recv(receiver.get(), it.data(), it.size(), MSG_WAITALL);
      });
    });
    move_all(sent, [&](const Bytes& it) { return send(sender.get(), it.data(), it.size(), 0); });
  });
}

}  // namespace
}  // namespace rumor

int main() {
  rumor::tune_process_for_grpc();
  std::vector<double> link;
  std::vector<double> socket;
  for (int repeat = 0; repeat < rumor::kRepeats; ++repeat) {
    link.push_back(rumor::measure_link());
    socket.push_back(rumor::measure_socket());
  }
  const auto median = [](std::vector<double> rates) {
    std::ranges::sort(rates);
    return rates[rates.size() / 2];
  };
  std::cout << "One link: " << median(link) << " GB/s. TCP: " << median(socket) << " GB/s. That is "
            << 100 * median(link) / median(socket) << "%.\n";
}
