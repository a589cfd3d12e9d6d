#include "algorithms/startup.h"

#include <utility>

namespace rumor {

Startup::Startup(const TreeNode& tree, bool broadcast) : parent_(tree.parent) {
  if (!broadcast) return;
  stage_ = parent_ ? Stage::kDigest : Stage::kLoad;
  for (const Rank child : tree.children) unserved_[child];
}

bool Startup::needs(Rank neighbour) const {
  return unserved_.contains(neighbour) ||
         (neighbour == parent_ && stage_ != Stage::kServe && !tensors_);
}

std::optional<Task> Startup::next_task() {
  if (stage_ == Stage::kDigest) return DigestTask{};
  if (stage_ == Stage::kLoad) {
    if (!parent_) return LoadTask{};
    if (!tensors_) return std::nullopt;
    return LoadTask{parent_, std::move(*tensors_)};
  }
  for (auto& [child, digests] : unserved_) {
    if (!digests) continue;
    serving_ = child;
    return ServeTask{child, std::move(*digests)};
  }
  return std::nullopt;
}

void Startup::finish(TaskResult result, Outbox& outbox) {
  if (stage_ == Stage::kDigest) {
    outbox.push_back({*parent_, Digests{std::move(result.payload)}});
    stage_ = Stage::kLoad;
  } else if (stage_ == Stage::kLoad) {
    stage_ = Stage::kServe;
  } else {
    outbox.push_back({serving_, Tensors{std::move(result.payload)}});
    unserved_.erase(serving_);
  }
}

void Startup::receive(Rank from, Digests digests) {
  const auto child = unserved_.find(from);
  if (child == unserved_.end() || child->second) {
    throw Violation{from, "asked for the starting weights out of turn"};
  }
  child->second = std::move(digests.payload);
}

void Startup::receive(Rank from, Tensors tensors) {
  if (from != parent_ || stage_ != Stage::kLoad || tensors_) {
    throw Violation{from, "sent starting weights out of turn"};
  }
  tensors_ = std::move(tensors.payload);
}

}  // namespace rumor
