#include "daemon/peer_count.h"

#include <cmath>

#include "core/util/text.h"
#include "runtime/checkpoint/archive.h"
#include "runtime/checkpoint/peer_state.h"

namespace rumor::daemon {

void fit_to_peer_count(Checkpoint& checkpoint, const Job& job, std::size_t samples,
                       std::size_t peers) {
  const auto fact = checkpoint.facts.find("peers");
  if (checkpoint.finished || fact == checkpoint.facts.end()) return;
  const std::int64_t before = parse_integer(fact->second).value_or(0);
  if (before < 1 || std::cmp_greater(before, kMaxPeers) || std::cmp_equal(before, peers)) return;
  fact->second = cat(peers);
  checkpoint.data_position.clear();

  const std::int64_t old_steps = job.total_steps(samples, before);
  const std::int64_t steps = job.total_steps(samples, peers);
  if (steps == old_steps || checkpoint.step > old_steps) return;
  std::string& schedule = checkpoint.facts["optimizer.schedule"];
  if (schedule == describe_schedule(job, old_steps)) schedule = describe_schedule(job, steps);
  const double done = static_cast<double>(checkpoint.step) / static_cast<double>(old_steps);
  checkpoint.step = std::llround(done * static_cast<double>(steps));
  const Archive gossip(checkpoint.gossip, "Gossip");
  checkpoint.gossip =
      gossip.with("peer", PeerState::with_progress(gossip.get("peer"), checkpoint.step));
}

}  // namespace rumor::daemon
