#include "runtime/grpc/wire.h"

#include <rumor/error.h>

#include <algorithm>

#include "algorithms/node/binding_state.h"
#include "core/util/text.h"

namespace rumor {
namespace {

void write(const Attempt& it, wire::Attempt* body) {
  body->set_number(it.number);
  body->set_view(it.view);
}

void write(const TopTwo& it, wire::TopTwo* body) {
  body->set_first(it.first);
  body->set_second(it.second);
}

void write(const Lineage& it, wire::Lineage* body) {
  body->set_id(it.id);
  body->set_origin(static_cast<wire::Lineage::Origin>(it.origin));
  body->set_progress(it.progress);
  body->set_round(it.round);
  body->set_collectives(it.collectives);
}

void write(const Standing& it, wire::Standing* body) {
  body->set_progress(it.progress);
  body->set_steps(it.steps);
  body->set_seconds(it.seconds);
  body->set_has_young_lineage(it.has_young_lineage);
  body->set_parted_by_load(it.parted_by_load);
}

void write(const CallerState& it, wire::CallerState* body) {
  body->set_progress(it.progress);
  body->set_round(it.round);
  if (it.checksum) body->set_checksum(*it.checksum);
  body->set_out_of_sync(it.out_of_sync);
  body->set_reduces_changes(it.reduces_changes);
  body->set_proposes(it.proposes);
  body->set_checksums_missing(it.checksums_missing);
  write(it.changes, body->mutable_changes());
  write(it.gradients, body->mutable_gradients());
  body->set_has_jump(it.has_jump);
  body->set_merges(it.merges);
  body->set_is_behind(it.is_behind);
}

Bytes write(const Member& it) {
  wire::Member body;
  body.set_name(it.name);
  body.set_id(it.id);
  body.set_version(it.version);
  body.set_instance(it.instance);
  body.set_state(static_cast<wire::Member::State>(it.state));
  body.set_searching(it.searching);
  body.set_dial_only(it.dial_only);
  body.set_address(write_address(it.address));
  if (it.contact) body.set_contact(*it.contact);
  body.mutable_links()->Add(it.links.begin(), it.links.end());
  body.set_reason(it.reason);
  write(it.lineage, body.mutable_lineage());
  body.mutable_held_links()->Add(it.held_links.begin(), it.held_links.end());
  if (it.standing) write(*it.standing, body.mutable_standing());
  body.set_uses_quorum(it.uses_quorum);
  return to_bytes(body.SerializeAsString());
}

void write(const Members& it, Packet& packet) {
  packet.header.mutable_members();
  for (const Member& record : it.records) packet.payload.push_back(write(record));
}

void write(const Tensors& it, Packet& packet) {
  auto& body = *packet.header.mutable_tensors();
  body.set_founding(it.founding);
  body.set_run(it.run);
  body.set_round(it.round);
  body.set_progress(it.progress);
  write(it.lineage, body.mutable_lineage());
  body.set_pieces(it.pieces);
  body.set_in_collective(it.in_collective);
}

void write(const TensorPiece& it, Packet& packet) {
  auto& body = *packet.header.mutable_tensor_piece();
  body.set_number(it.number);
  body.set_part(it.part);
  body.set_offset(it.offset);
  body.set_checksum(it.checksum);
}

void write(const SnapshotPiece& /*it*/, Packet& packet) { packet.header.mutable_snapshot_piece(); }

void write(const Probe& /*it*/, Packet& packet) {
  packet.header.mutable_probe();
  packet.timed = true;
}

void write(const Progress& it, Packet& packet) {
  auto& body = *packet.header.mutable_progress();
  body.set_own_round(it.own_round);
  body.set_round(it.round);
  body.set_progress(it.progress);
  body.set_lineage(it.lineage);
  body.set_jump_limit(it.jumps.limit);
  body.set_withheld_jump(it.jumps.withheld);
  body.set_largest_change(it.jumps.change);
  body.set_interval(it.interval);
  body.mutable_proposals()->Add(it.proposals.begin(), it.proposals.end());
  body.set_acknowledged(it.acknowledged);
  body.set_offers_received(it.offers_received);
  body.set_is_released(it.is_released);
}

void write(const SamplerNews& it, Packet& packet) {
  auto& body = *packet.header.mutable_sampler_news();
  for (const SamplerReport& report : it.reports) {
    auto& out = *body.add_reports();
    out.set_data_set(report.data_set);
    out.set_peer(report.peer);
    out.set_version(report.version);
    out.set_members(report.members);
    out.set_position(report.position);
    out.set_steps_per_second(report.steps_per_second);
    out.set_samples_per_step(report.samples_per_step);
  }
  for (const SharePlan& plan : it.plans) {
    auto& out = *body.add_plans();
    out.set_data_set(plan.data_set);
    out.set_version(plan.version);
    for (const Shares& shares : plan.changes) {
      auto& change = *out.add_changes();
      change.set_from(shares.from);
      change.mutable_weights()->insert(shares.weights.begin(), shares.weights.end());
    }
  }
}

void write(const Publication& it, Packet& packet) {
  auto& body = *packet.header.mutable_publication();
  body.set_round(it.round);
  body.set_collectives(it.collectives);
  body.set_progress(it.progress);
  body.set_degree(it.degree);
  body.set_kind(static_cast<wire::Publication::Kind>(it.kind));
  body.set_checksum(it.checksum);
  body.set_interval(it.vote.interval);
  body.set_proposal(it.vote.proposal);
  body.set_has_extra_links(it.has_extra_links);
  body.set_is_head(it.portion == Portion::kHead);
  body.set_follows_head(it.portion == Portion::kRest);
  body.set_lineage(it.lineage);
  body.set_jump_limit(it.jumps.limit);
  body.set_withheld_jump(it.jumps.withheld);
  body.set_largest_change(it.jumps.change);
  body.set_is_offer(it.is_offer);
  body.set_reference(it.reference);
  body.set_momentum_share(it.momentum_share);
  body.set_is_late(it.is_late);
  body.set_is_behind(it.is_behind);
  body.set_is_spread(it.is_spread);
  packet.timed = it.vote.interval > 0 || it.portion == Portion::kHead;
}

void write(const Ready& it, Packet& packet) {
  auto& body = *packet.header.mutable_ready();
  write(it.attempt, body.mutable_attempt());
  body.set_round(it.round);
  body.set_purpose(static_cast<wire::Purpose>(it.purpose));
  write(it.caller_state, body.mutable_caller_state());
  body.set_callers(it.callers);
  body.set_lineage(it.lineage);
  body.set_size_mismatch(it.size_mismatch);
  body.mutable_values()->Add(it.values.begin(), it.values.end());
}

void write(const Decision& it, Packet& packet) {
  auto& body = *packet.header.mutable_decision();
  write(it.caller_state, body.mutable_caller_state());
  write(it.attempt, body.mutable_attempt());
  body.set_purpose(static_cast<wire::Purpose>(it.purpose));
}

void write(const PartialMean& it, Packet& packet) {
  auto& body = *packet.header.mutable_partial_mean();
  write(it.attempt, body.mutable_attempt());
  body.set_peers(it.peers);
  body.set_payload_kind(static_cast<wire::PartialMean::PayloadKind>(it.payload_kind));
  body.set_piece(it.piece);
  body.set_is_final(it.is_final);
}

void write(const Result& it, Packet& packet) {
  auto& body = *packet.header.mutable_result();
  write(it.caller_state, body.mutable_caller_state());
  write(it.attempt, body.mutable_attempt());
  body.set_purpose(static_cast<wire::Purpose>(it.purpose));
  body.set_size_mismatch(it.size_mismatch);
  body.mutable_values()->Add(it.values.begin(), it.values.end());
}

void write(const ResultOffer& it, Packet& packet) {
  auto& body = *packet.header.mutable_result_offer();
  body.set_count(it.count);
  if (it.held) body.set_held(*it.held);
}

void write(const Halt& it, Packet& packet) { packet.header.mutable_halt()->set_round(it.round); }
void write(const FirstGradient& it, Packet& packet) {
  packet.header.mutable_first_gradient()->set_magnitudes(it.magnitudes);
  packet.header.mutable_first_gradient()->set_sum(it.sum);
}

void write(const Loaded& it, Packet& packet) {
  packet.header.mutable_loaded()->set_progress(it.progress);
}

void write(const Overdue& it, Packet& packet) {
  packet.header.mutable_overdue()->set_seconds(it.seconds);
}
void write(const Leave& /*it*/, Packet& packet) { packet.header.mutable_leave(); }
void write(const ResultFetch& /*it*/, Packet& packet) { packet.header.mutable_result_fetch(); }
void write(const ResultAck& it, Packet& packet) {
  write(it.attempt, packet.header.mutable_result_ack());
}

void write(const TensorsRequest& it, Packet& packet) {
  packet.header.mutable_tensors_request()->set_founding(it.founding);
}

void write(const Subscribe& it, Packet& packet) {
  packet.header.mutable_subscribe()->set_snapshot(it.snapshot);
}

}  // namespace

std::string write_address(const Address& address) { return address.empty() ? "" : address.text(); }

Packet to_packet(const Message& message) {
  Packet packet;
  std::visit([&](const auto& it) { write(it, packet); }, message);
  if (const Payload* payload = payload_of(message)) packet.payload = *payload;
  return packet;
}

PayloadLimits payload_limits(const EngineContext& context) {
  const Schedule& schedule = context.schedule;
  const Layout& layout = schedule.layout();
  // This covers checksums, starting weights, snapshots and means.
  const std::size_t flat_copies =
      1 + std::ranges::count(context.rule.states, true, &UpdateRule::State::given_to_joiners);
  PayloadLimits limits{layout.tensors().size() + flat_copies + 1,
                       flat_copies * context.flat_bytes() + BindingState::kMaxAttachmentBytes};
  for (const TensorInfo& info : layout.tensors()) {
    limits.bytes += 2 * sizeof(std::uint64_t);
    if (info.role == Role::kFrozen) limits.bytes += info.bytes();
    if (info.is_outside_flat_mean())
      limits.bytes += std::max(info.bytes(), info.count * sizeof(double));
  }
  // This covers a diff, and the aggregates of a gradient, which may be in float32 and have their
  // own headers.
  for (const std::vector<Segment>& phase : schedule.phases()) {
    std::size_t bytes = layout.tensors().size();
    for (const Segment& segment : phase) {
      bytes += 8 + std::max(segment.max_bytes, max_segment_bytes(schedule.exact(), segment.blocks));
    }
    limits.bytes = std::max(limits.bytes, bytes);
    limits.parts = std::max(limits.parts, 1 + phase.size());
  }
  return {std::max(limits.parts, kListLimits.parts), std::max(limits.bytes, kListLimits.bytes)};
}

}  // namespace rumor
