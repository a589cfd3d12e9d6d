// Hidden peers and a relay, on threads over loopback.

#include <gmock/gmock.h>
#include <rumor/peer.h>
#include <rumor/simulation.h>

#include <barrier>
#include <thread>

#include "core/util/text.h"
#include "runtime/admin/admin_client.h"
#include "runtime/admin/preflight_responder.h"
#include "runtime/relay/relay_server.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::HasSubstr;

class Relay : public ::testing::Test {
 protected:
  Relay() { make_certificates(certs, {"a", "b", "c"}, 1); }

  Options options_of(const std::string& name) const {
    return {.topology = file, .name = name, .token = "token", .tls = certs};
  }
  void start_relay() {
    relay.emplace(port.address(), RelayAdmission{"token", read_authority(certs)});
  }
  Credentials credentials() const { return discover(options_of("b")).credentials; }

  static Answer ask_for(const std::string& name, const Credentials& with) {
    return ask({{name, {}}}, {}, with, 60s)[0];
  }
  // Returns the first answer that fits, or else the last of many.
  static Answer ask_until(const std::string& name, const Credentials& with, const auto& fits) {
    for (int tries = 0; tries < 3000; ++tries) {
      if (Answer answer = ask_for(name, with); fits(answer)) return answer;
      std::this_thread::sleep_for(10ms);
    }
    return ask_for(name, with);
  }
  static bool has_status(const Answer& answer) { return answer.status.has_value(); }

  const TempFolder folder;
  const std::filesystem::path certs = folder.path() / "certs";
  const PortReservation port;
  const std::string file = folder.write("t.yaml", cat("relay: ", port.address().text(), R"(
peers: [{name: a, dial_only: true}, {name: b, dial_only: true}, {name: c, dial_only: true}])"));
  std::optional<RelayServer> relay;
};

// A link that was opened anew would restart from a snapshot, and give other bits.
TEST_F(Relay, HiddenPeersGiveTheSimulationsBitsThoughTheRelayKeepsRestarting) {
  constexpr std::uint64_t kSteps = 12;
  Fleet simulated(3, 300'000);
  Fleet real = simulated;
  Simulation simulation(simulated.views());
  for (std::uint64_t step = 0; step < kSteps; ++step) {
    for (Rank rank = 0; rank < 3; ++rank) simulated.peers[rank].nudge(step * 3 + rank);
    simulation.step();
  }

  start_relay();
  std::barrier started(3);
  EXPECT_THAT(LocalRun::run(3,
                            [&](Rank rank) {
                              Options options = options_of(std::string(1, "abc"[rank]));
                              options.failure_timeout = 60;
                              Peer peer(real.peers[rank].views(), options);
                              started.arrive_and_wait();
                              for (std::uint64_t step = 0; step < kSteps; ++step) {
                                real.peers[rank].nudge(step * 3 + rank);
                                peer.step();
                                if (rank == 0 && step % 4 == 1) start_relay();
                              }
                            }),
              Each(""));
  for (Rank rank = 0; rank < 3; ++rank)
    EXPECT_TRUE(bits_of(real.peers[rank].get()) == bits_of(simulated.peers[rank].get()));
}

TEST_F(Relay, SaysWhetherAPeerIsUnknownThereOrHasLeft) {
  EXPECT_THAT(ask_for("a", credentials()).error, HasSubstr("cannot reach the relay at 127.0.0.1"));
  std::optional<PreflightResponder> peer(std::in_place, discover(options_of("a")));
  start_relay();
  EXPECT_EQ(ask_until("a", credentials(), has_status).status.value().name(), "a");
  EXPECT_THAT(ask_for("c", credentials()).error, HasSubstr(R"(peer "c" is not connected)"));
  peer.reset();
  EXPECT_THAT(ask_for("a", credentials()).error, HasSubstr(R"(peer "a" has left the relay)"));
}

TEST_F(Relay, AdmitsOnlyTheRunsTokenAndCertificates) {
  start_relay();
  const PreflightResponder peer(discover(options_of("a")));
  ASSERT_TRUE(ask_until("a", credentials(), has_status).status);
  make_certificates(folder.path() / "theirs", {"b"}, 1);
  const TlsFiles foreign = read_tls_files(folder.path() / "theirs", "b");
  const TlsFiles without_key = {"", credentials().tls->certificate, foreign.key};
  const auto refusal = [&](const std::string& token, const std::optional<TlsFiles>& tls) {
    const Answer answer = ask_for("a", {token, tls, credentials().relay});
    return answer.refused ? answer.error : "";
  };
  EXPECT_THAT(refusal("guess", credentials().tls), HasSubstr("refuses this caller: wrong token"));
  EXPECT_THAT(refusal("token", std::nullopt), HasSubstr("no valid certificate"));
  EXPECT_THAT(refusal("token", foreign), HasSubstr("no valid certificate"));
  const std::string authority = read_authority(certs);
  EXPECT_EQ(find_signer(authority, without_key.certificate, "text",
                        sign_with_key(*credentials().tls, "text")),
            "b");
  EXPECT_FALSE(
      find_signer(authority, without_key.certificate, "text", sign_with_key(without_key, "text")));
}

TEST_F(Relay, APeerCannotListenUnderAnothersName) {
  start_relay();
  ClusterSpec impostor = discover(options_of("b"));
  impostor.name = "a";
  const PreflightResponder wrong(impostor);
  const PreflightResponder right(discover(options_of("c")));
  ASSERT_TRUE(ask_until("c", credentials(), has_status).status);
  EXPECT_THAT(ask_for("a", credentials()).error, HasSubstr(R"(peer "a" is not connected)"));
}

TEST_F(Relay, KeepsRunsWithOtherTokensApartEvenIfItAsksForNone) {
  relay.emplace(port.address(), RelayAdmission{});
  const PreflightResponder peer(discover(options_of("a")));
  ASSERT_TRUE(ask_until("a", credentials(), has_status).status);
  Credentials other = credentials();
  other.token = "another";
  EXPECT_THAT(ask_for("a", other).error, HasSubstr(R"(peer "a" is not connected)"));
}

TEST_F(Relay, APeerWithAWrongTokenFailsAtItsStartAndSaysWhy) {
  start_relay();
  Options options = options_of("c");
  options.token = "guess";
  EXPECT_THAT(message_of<PeerFailure>([&] { const Peer peer({}, options); }),
              HasSubstr("wrong token"));
}

}  // namespace
}  // namespace rumor::test
