#include "runtime/grpc/speculative_send.h"

#include <algorithm>

#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

// Enough to cover a round's arithmetic and a late neighbour. It is worked out twice.
constexpr std::size_t kPartsAHead = 3;

bool begins_with(const Payload& diff, const Payload& head) {
  const auto same = [](const Bytes& a, const Bytes& b) {
    return text_of(a.as()) == text_of(b.as());
  };
  return head.size() <= diff.size() && std::equal(head.begin(), head.end(), diff.begin(), same);
}

}  // namespace

Packet HeadStarts::send_head(LinkId link, Slice slice, const Payload& head) {
  overhead_.sent += total_size(std::exchange(sent_[link], head));
  Packet packet =
      to_packet(Publication{.round = slice.round, .payload = head, .vote = {slice.interval}});
  packet.header.mutable_publication()->set_is_head(true);
  packet.timed = packet.timed || schedule_.interval_of(slice) == 1;
  return packet;
}

std::vector<Packet> HeadStarts::send(LinkId link, const Message& message) {
  const auto* diff = std::get_if<Publication>(&message);
  if (diff == nullptr || diff->kind != Publication::Kind::kDiff) return {to_packet(message)};
  std::vector<Packet> packets;
  Payload& head = sent_[link];
  if (!begins_with(diff->payload, head)) overhead_.sent += total_size(std::exchange(head, {}));
  // The neighbour can foresee its own head only from ours.
  const auto parts = static_cast<std::ptrdiff_t>(diff->payload.size() / kPartsAHead);
  if (head.empty() && parts > 0 && schedule_.interval_of(diff->slice()) == 1) {
    packets.push_back(
        send_head(link, diff->slice(), {diff->payload.begin(), diff->payload.begin() + parts}));
  }
  Packet& rest = packets.emplace_back(to_packet(message));
  rest.header.mutable_publication()->set_follows_head(!head.empty());
  rest.payload.erase(rest.payload.begin(), rest.payload.begin() + std::ssize(head));
  head.clear();
  return packets;
}

std::optional<Packet> HeadStarts::receive(LinkId link, Packet packet) {
  const wire::Publication& header = packet.header.publication();
  if (!packet.header.has_publication() || header.kind() != wire::Publication::DIFF) return packet;
  const auto kept = received_.extract(link);
  if (header.is_head() || !header.follows_head()) {
    if (kept) overhead_.received += total_size(kept.mapped().payload);
    if (!header.is_head()) return packet;
    received_[link] = std::get<Publication>(to_message(std::move(packet)));
    return std::nullopt;
  }
  if (!kept) throw BadFrame("the rest of a diff that had no head");
  const Publication& head = kept.mapped();
  for (std::size_t& end : packet.ends) end += head.payload.size();
  packet.ends.insert(packet.ends.begin(), head.ends.begin(), head.ends.end());
  packet.payload.insert(packet.payload.begin(), head.payload.begin(), head.payload.end());
  packet.seconds += head.seconds;
  return packet;
}

const Publication* HeadStarts::head_on(LinkId link) const {
  const auto found = received_.find(link);
  return found == received_.end() ? nullptr : &found->second;
}

void HeadStarts::on_end(LinkId link) {
  sent_.erase(link);
  received_.erase(link);
}

}  // namespace rumor
