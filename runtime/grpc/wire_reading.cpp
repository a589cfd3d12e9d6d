// The functions of wire.h that read what has arrived.

#include "runtime/grpc/wire.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

Attempt read(const wire::Attempt& it) { return {it.number(), it.view()}; }

CallerState read(const wire::CallerState& it) {
  return {it.progress(),
          it.round(),
          it.has_checksum() ? std::optional(it.checksum()) : std::nullopt,
          it.out_of_sync(),
          it.reduces_changes(),
          it.proposes(),
          it.checksums_missing(),
          {it.changes().first(), it.changes().second()},
          {it.gradients().first(), it.gradients().second()},
          it.has_jump(),
          it.merges(),
          it.is_behind()};
}

template <typename Enum>
Enum read_choice(int value, Enum last) {
  if (value < 0 || value > static_cast<int>(last)) throw BadFrame("a message of an unknown kind");
  return static_cast<Enum>(value);
}

Purpose read_purpose(int value) { return read_choice(value, Purpose::kAverage); }

Lineage read(const wire::Lineage& it) {
  return {it.id(), read_choice(it.origin(), Lineage::Origin::kLoad), it.progress(), it.round(),
          it.collectives()};
}

Standing read(const wire::Standing& it) {
  return {it.progress(), it.steps(), it.seconds(), it.has_young_lineage(), it.parted_by_load()};
}

Progress read(const wire::Progress& it) {
  return {it.own_round(),
          it.round(),
          it.progress(),
          it.lineage(),
          {it.jump_limit(), it.withheld_jump(), it.largest_change()},
          it.interval(),
          {it.proposals().begin(), it.proposals().end()},
          it.acknowledged(),
          it.offers_received(),
          it.is_released()};
}

SamplerNews read(const wire::SamplerNews& body) {
  SamplerNews news;
  for (const auto& it : body.reports()) {
    news.reports.push_back({it.data_set(), it.peer(), it.version(), it.members(), it.position(),
                            it.steps_per_second(), it.samples_per_step()});
  }
  for (const auto& it : body.plans()) {
    SharePlan& plan = news.plans.emplace_back(SharePlan{it.data_set(), it.version()});
    for (const auto& shares : it.changes())
      plan.changes.push_back({shares.from(), {shares.weights().begin(), shares.weights().end()}});
  }
  return news;
}

Members read_members(const Payload& payload) {
  Members members;
  for (const Bytes& part : payload) {
    wire::Member it;
    if (part.size() > kMaxRecordBytes ||
        !it.ParseFromArray(part.data(), static_cast<int>(part.size()))) {
      throw BadFrame("a malformed member list");
    }
    members.records.push_back(
        {it.name(),
         it.id(),
         it.version(),
         it.instance(),
         read_choice(it.state(), Member::State::kFailed),
         it.searching(),
         it.dial_only(),
         read_address(it.address()),
         it.has_contact() ? std::optional<Rank>(it.contact()) : std::nullopt,
         {it.links().begin(), it.links().end()},
         it.reason().substr(0, kMaxReasonBytes),
         read(it.lineage()),
         {it.held_links().begin(), it.held_links().end()},
         it.has_standing() ? std::optional(read(it.standing())) : std::nullopt,
         it.uses_quorum()});
  }
  return members;
}

}  // namespace

Address read_address(const std::string& text) {
  try {
    return text.empty() ? Address() : Address::parse(text);
  } catch (const InvalidArgument& error) {
    throw BadFrame(cat("the address ", error.what()));
  }
}

Message to_message(Packet packet) {
  const wire::Header& header = packet.header;
  Payload& payload = packet.payload;
  switch (header.body_case()) {
    case wire::Header::kPublication: {
      const auto& it = header.publication();
      return Publication{it.round(),
                         it.collectives(),
                         it.progress(),
                         it.degree(),
                         read_choice(it.kind(), Publication::Kind::kWhole),
                         it.checksum(),
                         std::move(payload),
                         {it.interval(), it.proposal()},
                         packet.seconds,
                         std::move(packet.ends),
                         it.has_extra_links(),
                         it.is_head()        ? Portion::kHead
                         : it.follows_head() ? Portion::kRest
                                             : Portion::kAll,
                         it.lineage(),
                         {it.jump_limit(), it.withheld_jump(), it.largest_change()},
                         it.is_offer(),
                         it.reference(),
                         it.momentum_share(),
                         it.is_late(),
                         it.is_behind(),
                         it.is_spread()};
    }
    case wire::Header::kReady: {
      const auto& it = header.ready();
      return Ready{read(it.attempt()),         it.round(),
                   read_purpose(it.purpose()), it.callers(),
                   it.size_mismatch(),         {it.values().begin(), it.values().end()},
                   read(it.caller_state()),    it.lineage()};
    }
    case wire::Header::kResult: {
      const auto& it = header.result();
      return Result{read(it.attempt()), read_purpose(it.purpose()),
                    it.size_mismatch(), {it.values().begin(), it.values().end()},
                    std::move(payload), read(it.caller_state())};
    }
    case wire::Header::kTensors: {
      const auto& it = header.tensors();
      return Tensors{it.founding(),      it.run(),           it.round(),  it.progress(),
                     std::move(payload), read(it.lineage()), it.pieces(), it.in_collective()};
    }
    case wire::Header::kTensorPiece: {
      const auto& it = header.tensor_piece();
      return TensorPiece{it.number(), it.part(), it.offset(), it.checksum(), std::move(payload)};
    }
    case wire::Header::kResultOffer: {
      const auto& it = header.result_offer();
      return ResultOffer{it.count(), it.has_held() ? std::optional(it.held()) : std::nullopt};
    }
    case wire::Header::kDecision: {
      const auto& it = header.decision();
      return Decision{read(it.attempt()), read_purpose(it.purpose()), read(it.caller_state()),
                      std::move(payload)};
    }
    case wire::Header::kPartialMean: {
      const auto& it = header.partial_mean();
      return PartialMean{
          read(it.attempt()), it.peers(), read_choice(it.payload_kind(), PayloadKind::kAggregates),
          std::move(payload), it.piece(), it.is_final()};
    }
    case wire::Header::kTensorsRequest:
      return TensorsRequest{header.tensors_request().founding(), std::move(payload)};
    case wire::Header::kSnapshotPiece:
      return SnapshotPiece{std::move(payload)};
    case wire::Header::kProbe:
      return Probe{std::move(payload), packet.seconds};
    case wire::Header::kProgress:
      return read(header.progress());
    case wire::Header::kSamplerNews:
      return read(header.sampler_news());
    case wire::Header::kMembers:
      return read_members(payload);
    case wire::Header::kSubscribe:
      return Subscribe{header.subscribe().snapshot()};
    case wire::Header::kResultAck:
      return ResultAck{read(header.result_ack())};
    case wire::Header::kHalt:
      return Halt{header.halt().round()};
    case wire::Header::kFirstGradient:
      return FirstGradient{header.first_gradient().magnitudes(), header.first_gradient().sum()};
    case wire::Header::kLoaded:
      return Loaded{header.loaded().progress()};
    case wire::Header::kOverdue:
      return Overdue{header.overdue().seconds()};
    case wire::Header::kResultFetch:
      return ResultFetch{};
    case wire::Header::kLeave:
      return Leave{};
    default:
      throw BadFrame("a message that has no place after the handshake");
  }
}

}  // namespace rumor
