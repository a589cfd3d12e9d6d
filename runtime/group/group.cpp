#include "runtime/group/group.h"

#include "core/backend/backend.h"
#include "core/util/text.h"

namespace rumor {
namespace {

void check_reply(std::size_t rank, std::optional<ShareMessage>& reply) {
  const std::string who = cat("rank ", rank, " of this peer's group");
  if (!reply) throw Error(cat(who, " has ended."));
  const auto status = reply->take<ShareStatus>();
  if (status == ShareStatus::kDone) return;
  const std::string text = cat(who, ": ", reply->take_text());
  if (status == ShareStatus::kOutOfMemory) throw OutOfMemory(text);
  if (status == ShareStatus::kInvalidArgument) throw InvalidArgument(text);
  throw Error(text);
}

}  // namespace

std::vector<TensorView> Group::read_tensors() {
  std::vector<TensorView> all;
  shares_.clear();
  ask(ShareRequest::kDescribe, {}, [&](std::size_t rank, ShareMessage& reply) {
    std::vector<TensorView> views(reply.take<std::size_t>());
    for (TensorView& view : views) {
      view = {.name = reply.take_text(),
              .shape = reply.take_array<std::int64_t>(),
              .dtype = reply.take<DType>(),
              .role = reply.take<Role>(),
              .device = kElsewhere};
      all.push_back(view);
      if (rank > 0) all.back().name += cat(" (rank ", rank, ")");
    }
    shares_.emplace_back(views);
  });
  return all;
}

// The other ranks may have gone on to a collective of their program's, which waits for this rank.
// Work on their streams would then never run.
std::vector<std::byte> Group::save(Peer& peer) {
  const auto use_own_streams = [this](bool on) {
    ask(ShareRequest::kUseOwnStream, [on](std::size_t rank, ShareMessage& request) {
      request.add(on);
      return rank > 0;
    });
  };
  use_own_streams(true);
  try {
    std::vector<std::byte> state = peer.state_dict();
    use_own_streams(false);
    return state;
  } catch (const Error&) {
    use_own_streams(false);
    throw;
  }
}

// All replies are received before any is checked, so that none is left for the next request.
void Group::ask(ShareRequest kind, const Write& write, const Read& read) {
  const std::scoped_lock lock(mutex_);
  std::vector<std::pair<std::size_t, std::optional<ShareMessage>>> replies;
  for (std::size_t rank = 0; rank < sockets_.size(); ++rank) {
    ShareMessage request;
    if (request.add(kind); write && !write(rank, request)) continue;
    // If the rank has gone, receiving will fail too.
    std::ignore = request.send(sockets_[rank]);
    replies.emplace_back(rank, std::nullopt);
  }
  for (auto& [rank, reply] : replies) reply = ShareMessage::receive(sockets_[rank]);
  for (auto& [rank, reply] : replies) {
    check_reply(rank, reply);
    if (read) read(rank, *reply);
  }
}

}  // namespace rumor
