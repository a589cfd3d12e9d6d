#include "algorithms/node/bootstrap.h"

#include <algorithm>
#include <utility>

#include "algorithms/node/bootstrap_tensors.h"

namespace rumor {

// A request that arrives after our own start is too late to be part of the founding.
void Bootstrap::receive(Rank from, TensorsRequest request) {
  Neighbour& neighbour = neighbours_.at(from);
  if (neighbour.request) throw Violation{from, "asked for the starting weights twice"};
  request.founding = request.founding && !has_weights();
  neighbour.request = std::move(request);
}

// A peer may have asked two neighbours, and takes the first answer.
void Bootstrap::receive(Rank from, Tensors tensors) {
  if (!std::exchange(neighbours_.at(from).asked, false) ||
      (tensors.founding && from != tree_.parent)) {
    throw Violation{from, "sent starting weights out of turn"};
  }
  if (!start_ && !has_weights()) start_ = {std::move(tensors), from};
}

void Bootstrap::advance(const Membership& membership) {
  if (has_weights() || start_) return;
  disturbed_ = membership.is_disturbed();
  if (!disturbed_) {
    if (!membership.has_passed_barrier() || !is_subtree_up()) return;
    if (tree_.parent) return ask(*tree_.parent, true);
    start_ = {{.founding = true, .run = instance_}, std::nullopt};
    return;
  }
  std::optional<Rank> donor;
  for (const auto& [id, neighbour] : neighbours_) {
    // Some changes do not harm a founding that is under way, as when a peer has already finished.
    if (neighbour.asked_to_found && membership.member_list().can_found()) return;
    if (neighbour.has_weights && (!donor || neighbour.asked)) donor = id;
  }
  if (donor) ask(*donor, false);
}

Task Bootstrap::next_task(const Clock& clock, const std::function<void(const Start&)>& on_started) {
  if (has_weights()) {
    for (auto& [id, neighbour] : neighbours_) {
      if (neighbour.request) return serve(id, neighbour, clock);
    }
    return {};
  }
  if (start_) {
    return make_task(
        [this, parts = std::move(start_->tensors.payload)] {
          load_starting_weights(context_, executor_, parts);
        },
        [this, on_started] {
          run_ = start_->tensors.run;
          founding_ = start_->tensors.founding;
          on_started(*start_);
        });
  }
  if (checksums_ || !(tree_.parent || disturbed_)) return {};
  return make_task([this] { return checksum_tensors(executor_); },
                   [this](Payload checksums) { checksums_ = std::move(checksums); });
}

Task Bootstrap::serve(Rank id, Neighbour& neighbour, const Clock& clock) {
  neighbour.serving = true;
  const Tensors reply = {founding_ && neighbour.request->founding, run_, clock.round,
                         clock.progress};
  const bool keeps_its_own = reply.founding && !context_.options.broadcasts();
  return make_task(
      [this, keeps_its_own, checksums = neighbour.request->payload] {
        return keeps_its_own ? Payload() : serve_starting_weights(context_, executor_, checksums);
      },
      [this, id, reply](Payload parts) {
        // The link may have closed, or been replaced, while the task ran.
        const auto found = neighbours_.find(id);
        if (found == neighbours_.end() || !std::exchange(found->second.serving, false)) return;
        found->second.request.reset();
        outbox_.push_back({id, Tensors{reply.founding, reply.run, reply.round, reply.progress,
                                       std::move(parts)}});
      });
}

void Bootstrap::ask(Rank id, bool founding) {
  Neighbour& neighbour = neighbours_.at(id);
  if (!checksums_ || std::exchange(neighbour.asked, true)) return;
  neighbour.asked_to_found = founding;
  outbox_.push_back({id, TensorsRequest{founding, *checksums_}});
}

bool Bootstrap::is_subtree_up() const {
  return std::ranges::all_of(tree_.children, [this](Rank child) {
    const auto& request = neighbours_.at(child).request;
    return request && request->founding;
  });
}

}  // namespace rumor
