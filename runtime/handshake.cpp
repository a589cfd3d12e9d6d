#include "runtime/handshake.h"

#include <algorithm>

#include "core/checksum.h"
#include "core/text.h"
#include "runtime/token.h"

namespace rumor {
namespace {

std::string fingerprint(const std::string& text) {
  return cat(std::hex, checksum(std::as_bytes(std::span(text))));
}

std::vector<std::string_view> lines_of(const Payload& payload) {
  if (payload.empty() || payload[0].empty()) return {};
  return split({payload[0].as<char>().data(), payload[0].size()}, '\n');
}

}  // namespace

Identity::Identity(const Placement& placement, const Rules& rules, const Layout& layout)
    : name(placement.name()), token(placement.token) {
  const Topology& topology = placement.topology;
  const auto edges = topology.graph.edges();
  std::string edge_list;
  for (const auto& [a, b] : edges) edge_list += std::to_string(a) + "-" + std::to_string(b) + " ";
  terms = {
      {"run", topology.run.empty() ? "none" : quote(topology.run)},
      {"list of peers", cat(topology.names.size(), " (", fingerprint(join(topology.names)), ")")},
      {"graph", cat(edges.size(), " edges (", fingerprint(edge_list), ")")}};
  for (const auto& option : rules.shared()) terms.push_back(option);

  std::string text;
  for (const TensorInfo& info : layout.tensors()) {
    text += (text.empty() ? "" : "\n") + info.describe();
  }
  tensors = Bytes(text.size());
  std::ranges::copy(text, tensors.as<char>().begin());
}

Handshake::Handshake(const Identity& self, std::optional<std::string> dialed)
    : self_(self), dialed_(std::move(dialed)), nonce_(random_secret()) {
  if (dialed_) send_hello();
}

void Handshake::receive(const Packet& packet) {
  const wire::Header& header = packet.header;
  if (stage_ == Stage::kHello && header.has_hello()) return on_hello(header.hello());
  if (stage_ == Stage::kProof && header.has_proof()) return on_proof(header.proof());
  if (stage_ == Stage::kTerms && header.has_terms()) return on_terms(packet);
  throw BadFrame("a message that has no place in the handshake");
}

void Handshake::on_hello(const wire::Hello& hello) {
  remote_ = hello.name().substr(0, 64);
  remote_nonce_ = hello.nonce();
  if (hello.version() != kProtocolVersion) {
    differ("protocol version", cat(kProtocolVersion), cat(hello.version()));
  }
  if (dialed_ && remote_ != *dialed_) {
    throw Refusal{cat("peer ", quote(self_.name), " dialed the address of ", quote(*dialed_),
                      " and reached ", quote(remote_), ". Give all peers the same topology file.")};
  }
  dialed_ ? send_proof() : send_hello();
  stage_ = Stage::kProof;
}

void Handshake::on_proof(const wire::Proof& proof) {
  if (!is_signed(self_.token, transcript(!dialed_), proof.mac())) {
    throw Refusal{cat("wrong token: peers ", quote(remote_), " and ", quote(self_.name),
                      " do not have the same one. Set RUMOR_TOKEN to one secret on every peer.")};
  }
  if (!dialed_) send_proof();
  Packet& packet = outgoing_.emplace_back();
  for (const auto& [name, value] : self_.terms) {
    auto& term = *packet.header.mutable_terms()->add_terms();
    term.set_name(name);
    term.set_value(value);
  }
  packet.payload = {self_.tensors};
  stage_ = Stage::kTerms;
}

void Handshake::on_terms(const Packet& packet) {
  const auto& terms = packet.header.terms().terms();
  for (const auto& [name, ours] : self_.terms) {
    const auto theirs =
        std::ranges::find_if(terms, [&](const auto& term) { return term.name() == name; });
    if (theirs == terms.end()) differ(name, ours, "none");
    if (theirs->value() != ours) differ(name, ours, theirs->value());
  }

  const Payload own_tensors = {self_.tensors};
  const auto ours = lines_of(own_tensors);
  const auto theirs = lines_of(packet.payload);
  const auto [mine, other] = std::ranges::mismatch(ours, theirs);
  if (mine != ours.end() || other != theirs.end()) {
    differ("model", mine == ours.end() ? "no more tensors" : *mine,
           other == theirs.end() ? "no more tensors" : *other);
  }
  stage_ = Stage::kDone;
}

void Handshake::send_hello() {
  auto& hello = *outgoing_.emplace_back().header.mutable_hello();
  hello.set_version(kProtocolVersion);
  hello.set_name(self_.name);
  hello.set_nonce(nonce_);
}

void Handshake::send_proof() {
  outgoing_.emplace_back().header.mutable_proof()->set_mac(
      sign(self_.token, transcript(dialed_.has_value())));
}

// A proof names its role and both nonces, so that it can be neither reflected nor replayed.
std::string Handshake::transcript(bool of_dialer) const {
  std::vector<std::string> fields = {self_.name, nonce_, remote_, remote_nonce_};
  if (!dialed_) std::rotate(fields.begin(), fields.begin() + 2, fields.end());
  std::string text = of_dialer ? "rumor dialer" : "rumor listener";
  for (const std::string& field : fields) text += cat(" ", field.size(), ":", field);
  return text;
}

void Handshake::differ(const std::string& subject, std::string_view ours,
                       std::string_view theirs) const {
  throw Refusal{cat("peers ", quote(self_.name), " and ", quote(remote_), " differ in their ",
                    subject, ": ", quote(self_.name), " has ", ours, ", but ", quote(remote_),
                    " has ", printable(theirs, 400), ". It must be the same on every peer."),
                authenticated() && subject != "run"};
}

}  // namespace rumor
