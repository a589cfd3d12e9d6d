#pragma once

#include <map>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/node/actions.h"
#include "algorithms/validated_options.h"
#include "core/tensor/layout.h"
#include "runtime/grpc/framing.h"
#include "topology/topology.h"

namespace rumor {

inline constexpr std::uint32_t kProtocolVersion = 3;

/// What the two ends of a link must have in common.
struct RunFingerprint {
  RunFingerprint(const Topology& topology, const ValidatedOptions& options, const Layout& layout);

  std::vector<std::pair<std::string, std::string>> values;
  std::map<std::string, std::string> soft_terms;
  Bytes tensors;  ///< One line per tensor.
};

struct Identity {
  std::string token;
  std::optional<RunFingerprint>
      fingerprint{};  ///< None for an admin client, which only makes a request.
};

struct Refusal {
  std::string reason;
  /// Whether the other end is known to belong to this run. If not, it may be a stranger.
  bool member = false;
};

/// One end of the handshake that opens a link. The dialer proves that it knows the token first, so
/// a stranger who dials learns nothing but the listener's hello.
class Handshake {
 public:
  /// `identity` must outlive the handshake. A dialer gives the name that it expects to reach, or
  /// "" for any. To resume a link, the two ends need not compare their fingerprints again.
  Handshake(const Identity& identity, Hello self, std::optional<std::string> dialed,
            StreamPurpose purpose = StreamPurpose::kOpen);

  /// Takes the other end's next packet. Throws Refusal if the link must not open. With TLS,
  /// `certified` is the name in that end's certificate.
  void receive(const Packet& packet, const std::optional<std::string>& certified = std::nullopt);
  std::vector<Packet> take_outgoing() { return std::exchange(outgoing_, {}); }

  /// The other end's hello, once it has arrived.
  const Hello& remote() const { return remote_; }
  /// The dialer's nonce, by which both ends can refer to this link later.
  const std::string& link_key() const { return (dialed_ ? own_hello_ : remote_hello_).nonce(); }
  /// Whether either end is an admin client.
  bool has_admin_client() const {
    return own_hello_.admin_client() || remote_hello_.admin_client();
  }
  bool authenticated() const { return stage_ >= Stage::kFingerprint; }
  /// Whether the other end knows the token and has the same run fingerprint.
  bool done() const { return stage_ == Stage::kDone; }

 private:
  enum class Stage { kHello, kProof, kFingerprint, kDone };

  void on_hello(const wire::Hello& hello, const std::optional<std::string>& certified);
  void on_proof(const wire::Proof& proof);
  void on_fingerprint(const Packet& packet);
  void send_hello();
  void send_proof();
  std::string transcript(bool of_dialer) const;
  std::string describe_difference(const std::string& subject, std::string_view ours,
                                  std::string_view theirs) const;
  [[noreturn]] void differ(const std::string& subject, std::string_view ours,
                           std::string_view theirs) const;

  const Identity& identity_;
  std::optional<std::string> dialed_;
  StreamPurpose purpose_;
  Stage stage_ = Stage::kHello;
  wire::Hello own_hello_;
  wire::Hello remote_hello_;
  Hello remote_;
  std::vector<Packet> outgoing_;
};

}  // namespace rumor
