#include "algorithms/node/bootstrap.h"

#include <algorithm>
#include <utility>

#include "algorithms/node/bootstrap_tensors.h"
#include "algorithms/node/services.h"

namespace rumor {

Bootstrap::Bootstrap(Services& services)
    : services_(services), tree_(services.member_list().tree()) {}

// A request that arrives after our own start is too late to be part of the founding.
void Bootstrap::receive(Rank from, TensorsRequest request) {
  Neighbour& neighbour = neighbours_.at(from);
  if (neighbour.request) throw Violation{from, "asked for the starting weights twice"};
  request.founding = request.founding && !has_weights();
  neighbour.request = std::move(request);
}

// A peer may have asked two neighbours, and takes the first answer.
void Bootstrap::receive(Rank from, Tensors tensors) {
  Neighbour& neighbour = neighbours_.at(from);
  const Asked why = std::exchange(neighbour.asked, Asked::kNo);
  if (why == Asked::kNo || (tensors.founding && why != Asked::kToFound))
    throw Violation{from, "sent starting weights out of turn"};
  if (why == Asked::kToAdopt) {
    neighbour.offer = std::move(tensors);
  } else if (!start_ && !has_weights()) {
    start_ = {std::move(tensors), from};
  }
}

// A reply waits until here, so that it follows the record in which this peer releases the link.
void Bootstrap::advance() {
  const std::vector<Rank>& donors = services_.sides.donors();
  for (auto& [id, neighbour] : neighbours_) {
    if (neighbour.reply)
      services_.outbox.push_back({id, *std::exchange(neighbour.reply, std::nullopt)});
    if (std::ranges::count(donors, id) == 0) neighbour.offer.reset();
  }
  if (has_weights() || start_) return;
  const Membership& membership = services_.membership;
  if (!membership.is_disturbed()) {
    if (!membership.has_passed_barrier() || !is_subtree_up()) return;
    if (tree_.parent) return ask(*tree_.parent, Asked::kToFound);
    start_ = {{.founding = true, .run = services_.member_list().self().instance}, std::nullopt};
    return;
  }
  std::optional<Rank> donor;
  for (const auto& [id, neighbour] : neighbours_) {
    // Some changes do not harm a founding that is under way, as when a peer has already finished.
    if (neighbour.asked == Asked::kToFound && services_.member_list().can_found()) return;
    if (neighbour.has_weights && (!donor || neighbour.asked != Asked::kNo)) donor = id;
  }
  if (donor) ask(*donor, Asked::kToJoin);
}

Task Bootstrap::next_task(const Clock& clock, const OnLoaded& on_started) {
  if (has_weights()) {
    for (auto& [id, neighbour] : neighbours_) {
      if (neighbour.request) return serve(id, neighbour, clock);
    }
    return {};
  }
  if (start_) return load({std::exchange(start_->tensors, {}), start_->donor}, on_started);
  if (checksums_ || !(tree_.parent || services_.membership.is_disturbed())) return {};
  return make_task([this] { return checksum_tensors(services_.executor); },
                   [this](Payload checksums) { checksums_ = std::move(checksums); });
}

Task Bootstrap::adopt(const OnLoaded& on_adopted) {
  const std::vector<Rank>& donors = services_.sides.donors();
  for (const Rank id : donors) {
    if (auto offer = std::exchange(neighbours_.at(id).offer, std::nullopt))
      return load({std::move(*offer), id}, on_adopted);
  }
  const auto is_asked = [this](Rank id) { return neighbours_.at(id).asked != Asked::kNo; };
  if (!donors.empty() && std::ranges::none_of(donors, is_asked)) ask(donors[0], Asked::kToAdopt);
  return {};
}

Task Bootstrap::load(const Start& start, const OnLoaded& on_loaded) {
  return make_task(
      [this, tensors = start.tensors] {
        load_starting_weights(services_.context, services_.executor, tensors);
      },
      [this, start, on_loaded] {
        run_ = start.tensors.run;
        founding_ = start.tensors.founding;
        on_loaded(start.tensors, start.donor);
      });
}

Task Bootstrap::serve(Rank id, Neighbour& neighbour, const Clock& clock) {
  neighbour.serving = true;
  const Tensors reply = {founding_ && neighbour.request->founding,
                         run_,
                         clock.round,
                         clock.progress,
                         {},
                         services_.sides.lineage()};
  const bool keeps_its_own = reply.founding && !services_.context.options.broadcasts();
  return make_task(
      [this, keeps_its_own, founding = reply.founding, checksums = neighbour.request->payload] {
        if (keeps_its_own) return Payload();
        services_.jump_guard.check_live();
        return serve_starting_weights(services_.context, services_.executor, checksums, founding);
      },
      [this, id, reply](Payload parts) {
        // The link may have closed, or been replaced, while the task ran.
        const auto found = neighbours_.find(id);
        if (found == neighbours_.end() || !std::exchange(found->second.serving, false)) return;
        found->second.request.reset();
        found->second.reply.emplace(reply).payload = std::move(parts);
        services_.sides.on_serve(id, services_.actions);
      });
}

void Bootstrap::ask(Rank id, Asked why) {
  Neighbour& neighbour = neighbours_.at(id);
  const std::optional<Payload> checksums = why == Asked::kToAdopt ? Payload() : checksums_;
  if (!checksums || neighbour.asked != Asked::kNo) return;
  neighbour.asked = why;
  services_.outbox.push_back({id, TensorsRequest{why == Asked::kToFound, *checksums}});
}

bool Bootstrap::is_subtree_up() const {
  return std::ranges::all_of(tree_.children, [this](Rank child) {
    const auto& request = neighbours_.at(child).request;
    return request && request->founding;
  });
}

}  // namespace rumor
