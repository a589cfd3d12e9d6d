#include "runtime/grpc/handshake.h"

#include <fmt/format.h>

#include <map>

#include "core/buffer/checksum.h"
#include "core/util/text.h"
#include "runtime/security/token.h"

namespace rumor {
namespace {

std::string hash_of(const std::string& text) {
  return fmt::format("{:x}", checksum(std::as_bytes(std::span(text))));
}

std::string_view text_in(const Payload& payload) {
  return payload.empty() ? std::string_view() : text_of(payload[0].as());
}

std::string title(const wire::Hello& hello) {
  return hello.admin_client() ? "a command" : cat("peer ", quote(hello.name()));
}

void write_terms(const auto& values, auto& terms) {
  for (const auto& [name, value] : values) {
    auto& term = *terms.Add();
    term.set_name(name);
    term.set_value(value);
  }
}

}  // namespace

RunFingerprint::RunFingerprint(const Topology& topology, const ValidatedOptions& options,
                               const Layout& layout)
    : soft_terms(options.soft_terms), tensors(to_bytes(layout.describe())) {
  const auto edges = topology.graph.edges();
  std::string edge_list;
  for (const auto& [a, b] : edges) edge_list += fmt::format("{}-{} ", a, b);
  edge_list += topology.graph.describe_mixing();
  values = {{"run", topology.run.empty() ? "none" : quote(topology.run)},
            {"list of peers", cat(topology.names.size(), " (", hash_of(join(topology.names)), ")")},
            {"graph", cat(edges.size(), " edges (", hash_of(edge_list), ")")}};
  for (const auto& option : options.shared()) values.push_back(option);
}

Handshake::Handshake(const Identity& identity, Hello self, std::optional<std::string> dialed,
                     StreamPurpose purpose)
    : identity_(identity), dialed_(std::move(dialed)), purpose_(purpose) {
  own_hello_.set_version(kProtocolVersion);
  own_hello_.set_name(std::move(self.name));
  own_hello_.set_nonce(random_secret());
  own_hello_.set_instance(self.instance);
  own_hello_.set_run(self.run);
  own_hello_.set_fresh(self.fresh);
  own_hello_.set_admin_client(!identity.fingerprint);
  if (dialed_) send_hello();
}

void Handshake::receive(const Packet& packet, const std::optional<std::string>& certified) {
  const wire::Header& header = packet.header;
  if (stage_ == Stage::kHello && header.has_hello()) return on_hello(header.hello(), certified);
  if (stage_ == Stage::kProof && header.has_proof()) return on_proof(header.proof());
  if (stage_ == Stage::kFingerprint && header.has_terms()) return on_fingerprint(packet);
  throw BadFrame("a message that has no place in the handshake");
}

void Handshake::on_hello(const wire::Hello& hello, const std::optional<std::string>& certified) {
  remote_ = {hello.name().substr(0, 64), hello.instance(), hello.run(), hello.fresh()};
  if (hello.version() != kProtocolVersion) {
    differ("protocol version", cat(kProtocolVersion), cat(hello.version()));
  }
  const bool may_be_admin_client = !dialed_ && purpose_ == StreamPurpose::kOpen;
  if (hello.admin_client() ? !may_be_admin_client : !is_valid_name(hello.name())) {
    throw BadFrame("a hello without a valid name");
  }
  remote_hello_ = hello;
  if (dialed_ && !dialed_->empty() && remote_.name != *dialed_) {
    throw Refusal{cat(title(own_hello_), " dialed the address of ", quote(*dialed_),
                      " and reached ", quote(remote_.name),
                      ". Give all peers the same topology file.")};
  }
  if (certified && !hello.admin_client() && *certified != remote_.name) {
    throw Refusal{cat(title(hello), " has the certificate of ", quote(*certified),
                      ". Give each peer its own.")};
  }
  dialed_ ? send_proof() : send_hello();
  stage_ = Stage::kProof;
}

void Handshake::on_proof(const wire::Proof& proof) {
  if (!is_signed(identity_.token, transcript(!dialed_), proof.mac())) {
    throw Refusal{cat("wrong token: ", title(remote_hello_), " and ", title(own_hello_),
                      " do not have the same one. Set RUMOR_TOKEN to one secret on every peer.")};
  }
  if (!dialed_) send_proof();
  const bool needs_fingerprint = !has_admin_client() && purpose_ == StreamPurpose::kOpen;
  stage_ = needs_fingerprint ? Stage::kFingerprint : Stage::kDone;
  if (!needs_fingerprint) return;
  Packet& packet = outgoing_.emplace_back();
  wire::RunFingerprint& fingerprint = *packet.header.mutable_terms();
  write_terms(identity_.fingerprint->values, *fingerprint.mutable_terms());
  write_terms(identity_.fingerprint->soft_terms, *fingerprint.mutable_soft_terms());
  packet.payload = {identity_.fingerprint->tensors};
}

void Handshake::on_fingerprint(const Packet& packet) {
  std::map<std::string, std::string> theirs;
  for (const auto& term : packet.header.terms().terms()) theirs[term.name()] = term.value();
  for (const auto& [name, ours] : identity_.fingerprint->values) {
    const auto term = theirs.extract(name);
    if (!term || term.mapped() != ours) differ(name, ours, term ? term.mapped() : "none");
  }
  if (!theirs.empty())
    differ(printable(theirs.begin()->first, 200), "none", theirs.begin()->second);

  if (const auto lines =
          first_difference(text_of(identity_.fingerprint->tensors.as()), text_in(packet.payload))) {
    differ("model", lines->first, lines->second);
  }
  std::map<std::string, std::string> soft = identity_.fingerprint->soft_terms;
  for (const auto& term : packet.header.terms().soft_terms()) {
    const auto ours = soft.extract(term.name());
    if (!ours || ours.mapped() == term.value()) continue;
    remote_.differences.push_back(cat(describe_difference(term.name(), ours.mapped(), term.value()),
                                      " They train together all the same."));
  }
  stage_ = Stage::kDone;
}

void Handshake::send_hello() { *outgoing_.emplace_back().header.mutable_hello() = own_hello_; }

void Handshake::send_proof() {
  outgoing_.emplace_back().header.mutable_proof()->set_mac(
      sign(identity_.token, transcript(dialed_.has_value())));
}

// The text that a proof signs. It names the signer's role and both hellos, so that a proof can be
// neither reflected nor replayed.
std::string Handshake::transcript(bool of_dialer) const {
  std::string text = of_dialer ? "rumor dialer" : "rumor listener";
  for (const bool dialer : {true, false}) {
    const wire::Hello& it = dialer == dialed_.has_value() ? own_hello_ : remote_hello_;
    text += cat(" ", it.name().size(), ":", it.name(), " ", it.nonce().size(), ":", it.nonce(), " ",
                it.instance(), " ", it.run(), " ", it.fresh(), " ", it.admin_client());
  }
  return text;
}

std::string Handshake::describe_difference(const std::string& subject, std::string_view ours,
                                           std::string_view theirs) const {
  const std::string self = quote(own_hello_.name());
  const std::string other = quote(remote_.name);
  return cat("peers ", self, " and ", other, " differ in their ", subject, ": ", self, " has ",
             printable(ours, 400), ", but ", other, " has ", printable(theirs, 400), ".");
}

void Handshake::differ(const std::string& subject, std::string_view ours,
                       std::string_view theirs) const {
  throw Refusal{
      cat(describe_difference(subject, ours, theirs), " It must be the same on every peer."),
      authenticated() && subject != "run"};
}

}  // namespace rumor
