// What docs/guides/security.md says of the credentials that a peer needs at its start.

#include <gmock/gmock.h>

#include "runtime/discovery/discovery.h"
#include "tests/support/local_run.h"
#include "tests/support/rig.h"

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

// `discover` only reads the files. Nothing listens or dials here.
TEST(NeededCredentials, ATokenTlsOrInsecureLetsAPeerListenBeyondLoopback) {
  const TempFolder folder;
  const std::string certs = folder.path() / "certs";
  make_certificates(certs, {"a"}, 1);
  for (const std::string peers :
       {"peers: [{name: a, address: a.invalid:7400}, {name: b, address: b.invalid:7400}]",
        "relay: hub.invalid:7400\npeers: [{name: a, dial_only: true}, {name: b, dial_only: "
        "true}]"}) {
    const auto refusal = [&](const std::string& setting, Options options) {
      options.topology = folder.write("t.yaml", setting + peers);
      options.name = "a";
      return message_of([&] { discover(options); });
    };
    EXPECT_THAT(refusal("", {}), HasSubstr("beyond loopback, with no token"));
    EXPECT_EQ(refusal("", {.token = "secret"}), "nothing was thrown");
    EXPECT_EQ(refusal("", {.tls = certs}), "nothing was thrown");
    EXPECT_EQ(refusal("insecure: true\n", {}), "nothing was thrown");
  }
}

TEST(NeededCredentials, AStartingPeerFailsFiveSecondsAfterAWrongTokenUnlessItsNeighbourComes) {
  for (const bool comes : {false, true}) {
    Fleet fleet(2, Rig::kValues);
    SimNetwork network(fleet.views(), make_topology("ring", 2, ""),
                       ValidatedOptions({.threads = 1}), 0);
    network.kill(1);
    network.settle();
    network.feed(0, [](Engine& it) {
      it.connections().on_end(1001, "peer1", {LinkEnd::Kind::kStranger, "wrong token."});
    });
    const auto has_failed_at = [&](double time) {
      for (; network.now() < time; network.settle()) network.tick(0.05);
      return network.engine(0).node().failure() != nullptr;
    };
    EXPECT_FALSE(has_failed_at(4.8));
    if (comes) network.start(1, fleet.peers[1].views(), {});
    EXPECT_EQ(has_failed_at(5.2), !comes);
  }
}

TEST(NeededCredentials, MakingCertificatesAgainReplacesAnExpiredOne) {
  const TempFolder folder;
  make_certificates(folder.path(), {"valid"}, 1);
  make_certificates(folder.path(), {"expired"}, -1);
  EXPECT_THAT(make_certificates(folder.path(), {"valid", "expired"}, 1), ElementsAre("expired"));
  EXPECT_NO_THROW(read_tls_files(folder.path(), "expired"));
}

}  // namespace
}  // namespace rumor::test
