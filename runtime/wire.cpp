#include "runtime/wire.h"

#include <algorithm>

#include "runtime/engine.h"

namespace rumor {
namespace {

void write(const Publication& it, wire::Header& header) {
  auto& body = *header.mutable_publication();
  body.set_round(it.round);
  body.set_collectives(it.collectives);
  body.set_degree(it.degree);
  body.set_snapshot(it.snapshot);
  body.set_audit(it.audit);
}

void write(const Ready& it, wire::Header& header) {
  auto& body = *header.mutable_ready();
  body.set_number(it.number);
  body.set_round(it.round);
  body.set_purpose(static_cast<wire::Purpose>(it.purpose));
  body.set_callers(it.callers);
  body.mutable_sums()->Add(it.sums.begin(), it.sums.end());
}

void write(const Decision& it, wire::Header& header) {
  auto& body = *header.mutable_decision();
  body.set_number(it.number);
  body.set_purpose(static_cast<wire::Purpose>(it.purpose));
  body.mutable_means()->Add(it.means.begin(), it.means.end());
}

void write(const PartialMean& it, wire::Header& header) {
  header.mutable_partial_mean()->set_number(it.number);
  header.mutable_partial_mean()->set_peers(it.peers);
}

void write(const FinalMean& it, wire::Header& header) {
  header.mutable_final_mean()->set_number(it.number);
}

void write(const Digests& /*it*/, wire::Header& header) { header.mutable_digests(); }
void write(const Tensors& /*it*/, wire::Header& header) { header.mutable_tensors(); }
void write(const Leave& /*it*/, wire::Header& header) { header.mutable_leave(); }

Purpose read_purpose(int purpose) {
  if (!wire::Purpose_IsValid(purpose)) throw BadFrame("a collective of an unknown kind");
  return static_cast<Purpose>(purpose);
}

}  // namespace

Packet to_packet(const Message& message) {
  Packet packet;
  std::visit([&](const auto& it) { write(it, packet.header); }, message);
  if (const Payload* payload = payload_of(message)) packet.payload = *payload;
  return packet;
}

Message to_message(Packet packet) {
  const wire::Header& header = packet.header;
  Payload& payload = packet.payload;
  switch (header.body_case()) {
    case wire::Header::kPublication: {
      const auto& it = header.publication();
      return Publication{it.round(),    it.collectives(), it.degree(),
                         it.snapshot(), it.audit(),       std::move(payload)};
    }
    case wire::Header::kReady: {
      const auto& it = header.ready();
      return Ready{it.number(),
                   it.round(),
                   read_purpose(it.purpose()),
                   it.callers(),
                   {it.sums().begin(), it.sums().end()}};
    }
    case wire::Header::kDecision: {
      const auto& it = header.decision();
      return Decision{
          it.number(), read_purpose(it.purpose()), {it.means().begin(), it.means().end()}};
    }
    case wire::Header::kPartialMean:
      return PartialMean{header.partial_mean().number(), header.partial_mean().peers(),
                         std::move(payload)};
    case wire::Header::kFinalMean:
      return FinalMean{header.final_mean().number(), std::move(payload)};
    case wire::Header::kDigests:
      return Digests{std::move(payload)};
    case wire::Header::kTensors:
      return Tensors{std::move(payload)};
    case wire::Header::kLeave:
      return Leave{};
    default:
      throw BadFrame("a message that has no place after the handshake");
  }
}

PayloadLimits payload_limits(const Schedule& schedule) {
  const Layout& layout = schedule.layout();
  // Covers digests, starting tensors, snapshots and means.
  PayloadLimits limits{layout.tensors().size() + 1, layout.flat_size() * sizeof(float)};
  for (const TensorInfo& info : layout.tensors()) {
    limits.bytes += sizeof(std::uint64_t);
    if (info.role == Role::kFrozen) limits.bytes += info.bytes();
    if (info.role == Role::kBuffer)
      limits.bytes += std::max(info.bytes(), info.count * sizeof(double));
  }
  for (std::size_t round = 0; round < schedule.interval(); ++round) {
    std::size_t bytes = 0;
    for (const Segment& segment : schedule.segments(round)) bytes += segment.max_bytes;
    limits.bytes = std::max(limits.bytes, bytes);
    limits.parts = std::max(limits.parts, schedule.segments(round).size());
  }
  return limits;
}

}  // namespace rumor
