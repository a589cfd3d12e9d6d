#include "algorithms/gossip/speculative_send.h"

#include <algorithm>
#include <utility>

#include "algorithms/gossip/gossip_link.h"

namespace rumor {
namespace {

// At interval 1, a head is this fraction of a diff. That is enough to cover a round's arithmetic
// and a late neighbour. A larger head would cost more, since each head is computed twice.
constexpr std::size_t kHeadDivisor = 3;
// If a neighbour's head arrived faster than this, the rest of its diff is about to follow.
constexpr double kLeastHeadSeconds = 0.01;

bool begins_with(const Publication& diff, const Publication& head) {
  const auto same = [](const Bytes& a, const Bytes& b) {
    return text_of(a.as()) == text_of(b.as());
  };
  return head.slice() == diff.slice() &&
         std::equal(head.payload.begin(), head.payload.end(), diff.payload.begin(), same);
}

// Whether both ends mixed the link in the round before `mix`, and nothing has disturbed it since.
bool is_in_step(const GossipLink& link, Slice mix) {
  const auto& applied = link.queue.applied();
  return link.state == GossipLink::State::kPublishing && !link.needs_snapshot() &&
         link.sent.degree > 0 && link.replica && applied && applied->round + 1 == mix.round &&
         applied->degree > 0;
}

}  // namespace

Publication DiffHeads::send_head(Slice slice, const Payload& parts) {
  return sent_.emplace(Publication{
      .round = slice.round, .payload = parts, .vote = {slice.interval}, .portion = Portion::kHead});
}

std::vector<Publication> DiffHeads::send_diff(Publication diff, const Schedule& schedule) {
  std::vector<Publication> messages;
  Payload& parts = diff.payload;
  if (sent_ && !begins_with(diff, *sent_)) sent_.reset();
  // At interval 1, the neighbour can compute its own head only once it has ours.
  const auto head_parts = static_cast<std::ptrdiff_t>(parts.size() / kHeadDivisor);
  if (!sent_ && head_parts > 0 && schedule.interval_of(diff.slice()) == 1) {
    messages.push_back(send_head(diff.slice(), {parts.begin(), parts.begin() + head_parts}));
  }
  if (const std::optional<Publication> head = std::exchange(sent_, std::nullopt)) {
    parts.erase(parts.begin(), parts.begin() + std::ssize(head->payload));
    diff.portion = Portion::kRest;
  }
  messages.push_back(std::move(diff));
  return messages;
}

std::optional<Publication> DiffHeads::receive(Rank from, Publication message,
                                              const Schedule& schedule) {
  const std::optional<Publication> head = std::exchange(received_, std::nullopt);
  if (message.portion == Portion::kAll) return message;
  if (message.portion == Portion::kHead) {
    received_ = std::move(message);
    return std::nullopt;
  }
  if (!head || head->slice() != message.slice() ||
      head->parts() + message.parts() != schedule.segments(message.slice()).size()) {
    throw Violation{from, "sent the rest of a diff without its head"};
  }
  Payload pieces;
  PartEnds ends;
  for (const Publication* portion : {&*head, &std::as_const(message)}) {
    for (std::size_t part = 0; part < portion->parts(); ++part) {
      std::ranges::copy(pieces_of(portion->payload, portion->ends, part),
                        std::back_inserter(pieces));
      ends.push_back(pieces.size());
    }
  }
  message.payload = std::move(pieces);
  message.ends = std::move(ends);
  message.seconds += head->seconds;
  message.portion = Portion::kAll;
  return message;
}

std::optional<RoundWork> plan_speculative_send(std::span<const GossipLink> links, Slice mix,
                                               const Mixing& mixing, const Schedule& schedule) {
  RoundWork work{.mix = mix, .publish = Slice(mix.round + 1, mix.interval)};
  for (const GossipLink& link : links) {
    if (!is_in_step(link, mix)) return std::nullopt;
    const Publication* diff =
        link.queue.pending().empty() ? nullptr : &link.queue.pending().front();
    if (diff != nullptr && (diff->kind != Publication::Kind::kDiff || diff->slice() != mix))
      return std::nullopt;
    if (schedule.interval_of(mix) > 1) continue;
    const std::optional<Publication>& head = link.heads.received();
    if (diff == nullptr && (!head || head->slice() != mix || head->seconds < kLeastHeadSeconds))
      return std::nullopt;
    const float weight = mixing.weight(link.neighbour, link.sent, *link.queue.applied());
    work.inputs.push_back(
        {link.neighbour, *link.replica, weight, {diff != nullptr ? *diff : *head}});
  }
  return work;
}

}  // namespace rumor
