#include <gmock/gmock.h>
#include <rumor/peer.h>

#include "runtime/admin/admin_client.h"
#include "tests/support/fleet.h"
#include "tests/support/local_run.h"

namespace rumor::test {
namespace {

namespace fs = std::filesystem;
using namespace std::chrono_literals;
using ::testing::Each;
using ::testing::ElementsAre;
using ::testing::HasSubstr;
using ::testing::IsEmpty;

class Tls : public ::testing::Test {
 protected:
  void SetUp() override {
    for (const fs::path& it : {ours, theirs}) make_certificates(it, run.topology().names, 1);
  }

  const LocalRun run{2};
  const TempFolder folder;
  const fs::path ours = folder.path() / "ours";
  const fs::path theirs = folder.path() / "theirs";
};

TEST_F(Tls, OnlyTheAuthoritysCertificatesGetAnAnswer) {
  EXPECT_THAT(run.run([&](Rank rank) {
    const Options options = run.options(rank, {.tls = ours});
    Peer peer({}, options);
    const auto ask_with = [&](const std::optional<TlsFiles>& tls) {
      return ask({{peer.name(), run.topology().addresses[rank]}}, {}, {options.token, tls}, 60s)[0];
    };
    EXPECT_TRUE(ask_with(read_tls_files(ours, "")).status);
    EXPECT_FALSE(ask_with(std::nullopt).status);
    EXPECT_THAT(ask_with(read_tls_files(theirs, "")).error, HasSubstr("TLS failed"));
    // These trust the peer, so that only the peer can refuse.
    TlsFiles stranger = read_tls_files(theirs, "");
    stranger.authority = read_tls_files(ours, "").authority;
    EXPECT_FALSE(ask_with(stranger).status);
    EXPECT_FALSE(ask_with(TlsFiles{stranger.authority, "", ""}).status);
    EXPECT_EQ(peer.mean(static_cast<double>(rank)), 0.5);
  }),
              Each(""));
}

TEST_F(Tls, ADialerNamesAListenerWithoutItsAuthority) {
  for (const fs::path& other : {theirs, fs::path()}) {
    const auto errors = run.run([&](Rank rank) {
      Peer({}, run.options(rank, {.start_timeout = rank == 0 ? 1.0 : 60.0,
                                  .tls = rank == 0 ? other : ours}));
    });
    EXPECT_THAT(errors, ElementsAre(HasSubstr("waited 1 s"), HasSubstr("TLS failed")));
  }
}

TEST_F(Tls, FilesThatDoNotFitAreNamed) {
  const auto refusal = [&](const std::string& name) {
    return message_of([&] { read_tls_files(ours, name); });
  };
  const auto copy = [&](const fs::path& from, const char* to) {
    fs::copy_file(from, ours / "peers" / to, fs::copy_options::overwrite_existing);
  };
  EXPECT_THAT(refusal("x"), HasSubstr("there is no certificate"));
  copy(ours / "peers/peer1.crt", "peer0.crt");
  EXPECT_THAT(refusal("peer0"), HasSubstr("peer0.key is not the key"));
  copy(ours / "peers/peer1.key", "peer0.key");
  EXPECT_THAT(refusal("peer0"), HasSubstr("is made out to \"peer1\""));
  copy(theirs / "peers/peer0.crt", "peer0.crt");
  copy(theirs / "peers/peer0.key", "peer0.key");
  EXPECT_THAT(refusal("peer0"), HasSubstr("is not valid under ca.crt"));
  folder.write("ours/peers/peer0.key", "nonsense");
  EXPECT_THAT(refusal("peer0"), HasSubstr("holds no unencrypted private key"));
  make_certificates(ours, {"old"}, -1);
  EXPECT_THAT(refusal("old"), HasSubstr("expired"));
  EXPECT_THAT(refusal("x"), HasSubstr("Make one with"));
  fs::remove(ours / "ca.key");
  EXPECT_THAT(refusal("x"), HasSubstr("from the machine that has ca.key"));
  fs::remove(ours / "ca.crt");
  EXPECT_THAT(refusal("peer1"), HasSubstr("ca.crt. Run `rumor certs`"));
}

TEST_F(Tls, ABundleOfAuthoritiesAndAnyValidCertificateWillDo) {
  const TlsFiles own = read_tls_files(ours, "peer0");
  make_certificates(ours, {"an-old-one"}, -1);
  folder.write("ours/ca.crt", read_tls_files(theirs, "").authority + own.authority);
  EXPECT_EQ(read_tls_files(ours, "").key, own.key);
}

TEST_F(Tls, MakingCertificatesAgainKeepsTheValidOnes) {
  const TlsFiles before = read_tls_files(ours, "peer0");
  EXPECT_THAT(make_certificates(ours, {"peer0", "peer1"}, 1), IsEmpty());
  EXPECT_THAT(make_certificates(ours, {"peer0", "ca"}, 1), ElementsAre("ca"));
  EXPECT_EQ(read_tls_files(ours, "peer0").key, before.key);
  EXPECT_EQ(read_tls_files(ours, "ca").authority, before.authority);
  for (const char* key : {"ca.key", "peers/ca.key"}) {
    EXPECT_EQ(fs::status(ours / key).permissions(), fs::perms::owner_read | fs::perms::owner_write);
  }
}

}  // namespace
}  // namespace rumor::test
