#pragma once

#include <map>
#include <optional>

#include "algorithms/tasks.h"

namespace rumor {

/// `init: broadcast`: passes the first peer's tensors down the spanning tree. Only tensors whose
/// checksums differ travel.
class Startup {
 public:
  /// Without `broadcast` there is nothing to do.
  Startup(const TreeNode& tree, bool broadcast);

  bool done() const { return stage_ == Stage::kServe && unserved_.empty(); }
  bool needs(Rank neighbour) const;

  std::optional<Task> next_task();
  void finish(TaskResult result, Outbox& outbox);

  void receive(Rank from, Digests digests);
  void receive(Rank from, Tensors tensors);

 private:
  enum class Stage { kDigest, kLoad, kServe };

  std::optional<Rank> parent_;
  Stage stage_ = Stage::kServe;
  std::optional<Payload> tensors_;
  std::map<Rank, std::optional<Payload>> unserved_;  // Each child's digests, once they arrive.
  Rank serving_ = 0;
};

}  // namespace rumor
