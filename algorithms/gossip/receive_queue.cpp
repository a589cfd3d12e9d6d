#include "algorithms/gossip/receive_queue.h"

#include "algorithms/gossip/spread_snapshot.h"

namespace rumor {
namespace {

using Kind = Publication::Kind;

Publication without_payload(Publication publication) {
  publication.payload.clear();
  publication.ends.clear();
  return publication;
}

}  // namespace

bool ReceiveQueue::push(Publication publication, std::size_t limit) {
  const bool replaces_replica = publication.kind != Kind::kDiff;
  if (last_received_ && publication.round < last_received_->round + (replaces_replica ? 0 : 1))
    return false;
  if (publication.is_spread) {
    if (!pending_.empty() || snapshot_bytes_ > 0) return false;
    invalidate();
  }
  if (awaits_pieces()) {
    // The sender gives up a spread snapshot when it has something newer to replace the replica.
    if (replaces_replica) pending_.clear();
    held_back_ = std::min(pending_.size(), SpreadSnapshot::kMostPieces);
  }
  while (replaces_replica && !pending_.empty() && pending_.back().round == publication.round)
    pending_.pop_back();
  if (pending_.size() >= limit + held_back_) return false;
  if (publication.kind == Kind::kAverage) last_average_ = publication.checksum;
  last_received_ = without_payload(publication);
  pending_.push_back(std::move(publication));
  return true;
}

bool ReceiveQueue::add(const SnapshotPiece& piece, std::size_t flat_bytes) {
  const Bytes& bytes = piece.payload[0];
  if (!awaits_pieces() || bytes.size() > flat_bytes - snapshot_bytes_) return false;
  Publication& snapshot = pending_.front();
  if (snapshot.payload.empty()) snapshot.payload.emplace_back(flat_bytes);
  std::ranges::copy(bytes.as(), snapshot.payload[0].data() + snapshot_bytes_);
  snapshot_bytes_ += bytes.size();
  snapshot.is_spread = snapshot_bytes_ < flat_bytes;
  return true;
}

void ReceiveQueue::assume_start() {
  applied_.emplace();
  if (!last_received_) last_received_.emplace();
}

std::vector<Publication> ReceiveQueue::take(std::uint64_t round,
                                            const std::optional<KnownAverage>& average) {
  std::vector<Publication> backlog;
  if (awaits_pieces()) return backlog;
  for (; !pending_.empty() && pending_.front().round <= round; pending_.pop_front()) {
    Publication& next = pending_.front();
    if (next.kind != Kind::kDiff) backlog.clear();
    if (next.kind == Kind::kAverage && average && average->id == next.checksum) {
      next.payload = {average->flat};
    } else if (next.kind == Kind::kAverage || (next.kind == Kind::kDiff && !applied_)) {
      applied_.reset();
      continue;
    }
    applied_ = without_payload(next);
    backlog.push_back(std::move(next));
  }
  return backlog;
}

}  // namespace rumor
