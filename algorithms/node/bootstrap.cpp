#include "algorithms/node/bootstrap.h"

#include <algorithm>
#include <utility>

namespace rumor {

Bootstrap::Bootstrap(TreeNode tree, bool broadcast, std::uint64_t instance)
    : tree_(std::move(tree)), broadcast_(broadcast), instance_(instance) {}

// Only a request from before our own start can be one of the founding.
void Bootstrap::receive(Rank from, TensorsRequest checksums) {
  Link& link = links_.at(from);
  if (link.request) throw Violation{from, "asked for the starting weights twice"};
  checksums.founding = checksums.founding && !has_weights();
  link.request = std::move(checksums);
}

// A peer may have asked two neighbours, and takes the first answer.
void Bootstrap::receive(Rank from, Tensors tensors) {
  if (!std::exchange(links_.at(from).asked, false) || (tensors.founding && from != tree_.parent)) {
    throw Violation{from, "sent starting weights out of turn"};
  }
  if (!start_ && !has_weights()) start_ = {std::move(tensors), from};
}

bool Bootstrap::is_asked() const {
  return std::ranges::any_of(links_,
                             [](const auto& link) { return link.second.request.has_value(); });
}

std::optional<Task> Bootstrap::next_task(std::size_t replicas) {
  if (has_weights()) {
    for (auto& [neighbour, link] : links_) {
      if (!link.request) continue;
      link.serving = true;
      const bool keeps = founding_ && link.request->founding && !broadcast_;
      return ServeTask{keeps ? Payload() : link.request->payload};
    }
    return std::nullopt;
  }
  if (start_) {
    loading_ = true;
    const bool alike = start_->tensors.founding && broadcast_;
    return LoadTask{std::move(start_->tensors.payload), alike ? replicas : 0};
  }
  if (!checksums_ && (tree_.parent || disturbed_)) return DigestTask{};
  return std::nullopt;
}

std::optional<Bootstrap::Start> Bootstrap::finish(TaskResult result, std::uint64_t round,
                                                  std::uint64_t progress, Outbox& outbox) {
  if (std::exchange(loading_, false)) {
    run_ = start_->tensors.run;
    founding_ = start_->tensors.founding;
    checksums_.reset();
    return std::exchange(start_, std::nullopt);
  }
  if (!has_weights()) {
    checksums_ = std::move(result.payload);
    return std::nullopt;
  }
  for (auto& [neighbour, link] : links_) {
    if (!std::exchange(link.serving, false)) continue;
    const bool founding = founding_ && std::exchange(link.request, std::nullopt)->founding;
    link.request.reset();
    outbox.push_back({neighbour, Tensors{founding, run_, round, progress, result.payload}});
  }
  return std::nullopt;
}

void Bootstrap::advance(Outbox& outbox) {
  if (has_weights() || start_) return;
  const auto ask = [&](Rank neighbour, bool founding) {
    if (!checksums_ || std::exchange(links_.at(neighbour).asked, true)) return;
    links_.at(neighbour).asked_to_found = founding;
    outbox.push_back({neighbour, TensorsRequest{founding, *checksums_}});
  };
  if (!disturbed_) {
    if (!connected_ || !is_subtree_up()) return;
    if (tree_.parent) return ask(*tree_.parent, true);
    start_ = {{.founding = true, .run = instance_}, std::nullopt};
    return;
  }
  std::optional<Rank> donor;
  for (const auto& [neighbour, link] : links_) {
    if (link.asked_to_found && can_found_) return;
    if (link.has_weights && (!donor || link.asked)) donor = neighbour;
  }
  if (donor) ask(*donor, false);
}

bool Bootstrap::is_subtree_up() const {
  return std::ranges::all_of(tree_.children, [this](Rank child) {
    const auto& request = links_.at(child).request;
    return request && request->founding;
  });
}

}  // namespace rumor
