// The real ConnectionManager and RequestReply, over gRPC on loopback.

#include <gmock/gmock.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <rumor/error.h>

#include "core/util/text.h"
#include "runtime/discovery/ports.h"
#include "runtime/grpc/request_reply.h"
#include "runtime/grpc/wire.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::StartsWith;

LinkSettings loopback_settings() {
  return {{"token", RunFingerprint(make_topology("ring", 2, ""), ValidatedOptions({}), Layout({}))},
          std::nullopt,
          kListLimits,
          Seconds(60)};
}

// A manager whose events become lines of text.
class LoggingManager final : private LinkOwner {
 public:
  LoggingManager(std::string name, const std::optional<Address>& listen)
      : name_(std::move(name)), manager_(loopback_settings(), listen, 1, overhead_, *this) {}

  ConnectionManager* operator->() { return &manager_; }

  // Waits for that many events, and returns all so far.
  std::vector<std::string> events(std::size_t count) {
    std::unique_lock lock(mutex_);
    changed_.wait_for(lock, Seconds(60), [&] { return events_.size() >= count; });
    return events_;
  }

 private:
  Hello hello() override { return {name_, 1}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*hello*/) override {
    return std::nullopt;
  }
  void on_open(LinkId /*link*/, const Hello& hello, bool dialed) override {
    note(cat(dialed ? "dialed " : "accepted ", hello.name));
  }
  void on_packet(LinkId /*link*/, Packet packet, bool /*admin_client*/) override {
    if (packet.header.has_subscribe()) throw Error("the owner threw");
    note(packet.header.has_leave() ? "leave" : cat("halt ", packet.header.halt().round()));
  }
  void on_end(LinkId /*link*/, const std::string& /*name*/, const LinkEnd& end) override {
    note(cat(end.kind == LinkEnd::Kind::kRefused ? "refused: " : "ended: ", end.text));
  }
  void on_tick(Seconds /*elapsed*/) override {}
  void on_error(const std::string& error) override { note("error: " + error); }

  void note(const std::string& event) {
    const std::scoped_lock lock(mutex_);
    events_.push_back(event);
    changed_.notify_all();
  }

  const std::string name_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<std::string> events_;
  Overhead overhead_;
  ConnectionManager manager_;
};

class TwoManagers : public ::testing::Test {
 protected:
  LinkId open() {
    const LinkId link = dialer->dial("peer0", port.address());
    EXPECT_THAT(dialer.events(1), ElementsAre("dialed peer0"));
    EXPECT_THAT(listener->events(1), ElementsAre("accepted peer1"));
    return link;
  }

  const PortReservation port;
  std::optional<LoggingManager> listener{std::in_place, "peer0", port.address()};
  LoggingManager dialer{"peer1", std::nullopt};
};

TEST_F(TwoManagers, EveryPacketHasArrivedInOrderOnceTheSenderHasParted) {
  const LinkId link = open();
  dialer->send(link, to_packet(Halt{1}));
  dialer->send_last(link, to_packet(Halt{2}));
  dialer->wait_until_parted(std::nullopt, [] { return true; }, {});
  EXPECT_THAT(listener->events(0), ElementsAre("accepted peer1", "halt 1", "halt 2", "leave"));
}

TEST_F(TwoManagers, AnAbortGivesItsReasonToTheOtherEndOnly) {
  dialer->abort(open(), "it is over.");
  dialer->wait_until_parted(std::nullopt, [] { return true; }, {});
  EXPECT_EQ(listener->events(2).back(), "refused: it is over.");
  EXPECT_EQ(dialer.events(0).size(), 1);
}

TEST_F(TwoManagers, ALinkEndsWhenTheOtherManagerDoesAndANewDialFails) {
  open();
  listener.reset();
  EXPECT_THAT(dialer.events(2).back(), StartsWith("ended: "));
  dialer->dial("peer0", port.address());
  EXPECT_THAT(dialer.events(3),
              ElementsAre("dialed peer0", StartsWith("ended: "), StartsWith("ended: ")));
}

TEST_F(TwoManagers, ADialThatReachesAnotherPeerIsRefusedByName) {
  dialer->dial("peer7", port.address());
  EXPECT_THAT(dialer.events(1),
              ElementsAre(testing::HasSubstr(R"(of "peer7" and reached "peer0")")));
}

TEST_F(TwoManagers, AnExceptionFromTheOwnerIsReportedAndTheLoopGoesOn) {
  const LinkId link = open();
  dialer->send(link, to_packet(Subscribe{}));
  dialer->send(link, to_packet(Halt{1}));
  EXPECT_THAT(listener->events(3),
              ElementsAre("accepted peer1", "error: the owner threw", "halt 1"));
}

TEST_F(TwoManagers, TheSystemGivesUpOnAConnectionNoSoonerThanTheLinkDoes) {
  open();
  int sockets = 0;
  for (const auto& entry : std::filesystem::directory_iterator("/proc/self/fd")) {
    unsigned milliseconds = 0;
    socklen_t size = sizeof milliseconds;
    const int number = std::stoi(entry.path().filename());
    if (getsockopt(number, IPPROTO_TCP, TCP_USER_TIMEOUT, &milliseconds, &size) != 0) continue;
    ++sockets;
    EXPECT_TRUE(milliseconds == 0 || milliseconds > 60'000) << milliseconds;
  }
  EXPECT_GE(sockets, 3);
}

TEST(RequestReply, EachCallGetsTheReplyToItsOwnRequest) {
  const PortReservation port;
  const RequestReply server(
      loopback_settings(), {"peer0"}, port.address(), 5,
      {.on_request = [](LinkId /*link*/, const std::string& caller, const Packet& request) {
        EXPECT_EQ(caller, "peer1");
        return to_packet(Halt{request.header.halt().round() * 10});
      }});
  std::map<LinkId, std::uint64_t> replies;
  RequestReply client(
      loopback_settings(), {"peer1"}, std::nullopt, 0,
      {.make_request = [](LinkId link) { return to_packet(Halt{link}); },
       .on_reply = [&](LinkId link,
                       const Packet& reply) { replies[link] = reply.header.halt().round(); }});
  for (int call = 0; call < 5; ++call) client.call({"peer0", port.address()});
  client.wait([&] { return replies.size() == 5; }, {});
  for (const auto& [link, reply] : replies) EXPECT_EQ(reply, link * 10);
  EXPECT_THROW(client.wait([] { return false; }, [] { return true; }), Interrupted);
}

}  // namespace
}  // namespace rumor::test
