#pragma once

#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "algorithms/rules.h"
#include "core/layout.h"
#include "runtime/discovery.h"
#include "runtime/framing.h"

namespace rumor {

inline constexpr std::uint32_t kProtocolVersion = 1;

/// Who a peer is, and what its neighbours must have in common with it.
struct Identity {
  /// The most that `tensors` can hold.
  static constexpr PayloadLimits kTermsLimits = {1, std::size_t{64} << 20};

  Identity(const Placement& placement, const Rules& rules, const Layout& layout);

  std::string name;
  std::string token;
  std::vector<std::pair<std::string, std::string>> terms;
  Bytes tensors;  ///< A line a tensor.
};

struct Refusal {
  std::string reason;
  /// Whether the other end is known to belong to this run. If not, it may be a stranger.
  bool member = false;
};

/// One end of the opening of a link. The dialer proves the token first, so a stranger who dials
/// learns nothing but the listener's name.
class Handshake {
 public:
  /// `self` must outlive the handshake. A dialer gives the name that it expects to reach.
  Handshake(const Identity& self, std::optional<std::string> dialed);

  /// Takes the other end's next packet, and throws Refusal if the link cannot be.
  void receive(const Packet& packet);
  std::vector<Packet> take_outgoing() { return std::exchange(outgoing_, {}); }

  /// The name that the other end gave, if it has.
  const std::string& remote() const { return remote_; }
  bool authenticated() const { return stage_ >= Stage::kTerms; }
  /// Whether the other end knows the token and has the same terms.
  bool done() const { return stage_ == Stage::kDone; }

 private:
  enum class Stage { kHello, kProof, kTerms, kDone };

  void on_hello(const wire::Hello& hello);
  void on_proof(const wire::Proof& proof);
  void on_terms(const Packet& packet);
  void send_hello();
  void send_proof();
  std::string transcript(bool of_dialer) const;
  [[noreturn]] void differ(const std::string& subject, std::string_view ours,
                           std::string_view theirs) const;

  const Identity& self_;
  std::optional<std::string> dialed_;
  Stage stage_ = Stage::kHello;
  std::string nonce_;
  std::string remote_;
  std::string remote_nonce_;
  std::vector<Packet> outgoing_;
};

}  // namespace rumor
