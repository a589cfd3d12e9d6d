#include "algorithms/node/bootstrap.h"

#include <fmt/format.h>

#include <algorithm>
#include <utility>

#include "algorithms/node/bootstrap_tensors.h"
#include "algorithms/node/services.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// How many seconds the peers of a quorum wait for each other's part in the founding.
double patience(const EngineContext& context) { return 0.2 * context.options.failure_timeout; }

// Says why a start takes long, if frozen tensors are the cause.
std::string describe_frozen_transfer(const Layout& layout, const Payload& parts) {
  constexpr double kLargeMegabytes = 1;
  double megabytes = 0;
  std::string first;
  for (const std::size_t tensor : layout.frozen()) {
    megabytes += static_cast<double>(parts[tensor].size()) / 1e6;
    if (first.empty() && !parts[tensor].empty()) first = quote(layout[tensor].name);
  }
  if (megabytes < kLargeMegabytes) return "";
  return fmt::format("{:.1f} MB of frozen tensors, such as {}", megabytes, first);
}

}  // namespace

Bootstrap::Bootstrap(Services& services)
    : services_(services), tree_(services.member_list().tree()) {}

// A request that arrives after our own start is too late to be part of the founding.
void Bootstrap::receive(Rank from, TensorsRequest request) {
  Neighbour& neighbour = neighbours_.at(from);
  if (neighbour.request) throw Violation{from, "asked for the starting weights twice"};
  request.founding = request.founding && !has_weights();
  neighbour.request = std::move(request);
}

void Bootstrap::receive(Rank from, const TensorPiece& piece) {
  Neighbour& sender = neighbours_.at(from);
  if (sender.asked == Asked::kNo) throw Violation{from, "sent starting weights out of turn"};
  sender.incoming.add(services_.context, from, piece);
  sender.heard_at = services_.membership.now();
  if (sender.asked != Asked::kToFound || start_ || has_weights()) return;
  for (auto& [id, taker] : neighbours_) {
    if (id == from || !taker.wants_to_found()) continue;
    if (piece.number == 0) {
      taker.source = from;
      taker.outgoing = {};
    }
    const auto own = taker.request->payload[0].as<std::uint64_t>();
    if (taker.source == from && piece.part < own.size() && own[piece.part] != piece.checksum)
      taker.outgoing.send(id, piece, services_.outbox);
  }
}

// A peer may have asked two neighbours, and takes the first answer.
void Bootstrap::receive(Rank from, Tensors tensors) {
  Neighbour& neighbour = neighbours_.at(from);
  const Asked why = std::exchange(neighbour.asked, Asked::kNo);
  if (why == Asked::kNo || (tensors.founding && why != Asked::kToFound))
    throw Violation{from, "sent starting weights out of turn"};
  neighbour.incoming.complete(from, tensors);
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
    if (auto reply = std::exchange(neighbour.reply, std::nullopt)) {
      for (TensorPiece& piece : reply->pieces)
        neighbour.outgoing.send(id, std::move(piece), services_.outbox);
      neighbour.outgoing.send(id, std::move(reply->tensors), services_.outbox);
    }
    if (std::ranges::count(donors, id) == 0) neighbour.offer.reset();
  }
  if (has_weights() || start_) return;
  const Membership& membership = services_.membership;
  if (!membership.is_disturbed()) {
    if (membership.has_passed_barrier() && is_subtree_up(tree_)) found(tree_);
  } else if (const std::optional<double> seconds = membership.quorum().seconds_met()) {
    has_met_quorum_ = true;
    const TreeNode& tree = services_.member_list().tree();
    // A child that sees another tree may have asked another parent, so the wait has a limit. But
    // without `start_peers`, no peer may be left out.
    const bool is_overdue = membership.quorum().is_used() && *seconds > patience(services_.context);
    if (is_subtree_up(tree) || is_overdue) found(tree);
  } else {
    join();
  }
}

// Two quorums may start without knowing of each other. They get the same id, so that they can link,
// and different lineages, so that one then adopts the other's weights.
void Bootstrap::found(const TreeNode& tree) {
  if (tree.parent) return ask(*tree.parent, Asked::kToFound);
  const std::uint64_t instance = services_.member_list().self().instance;
  const std::uint64_t step = services_.executor.binding().first_step;
  start_ = {{.founding = true,
             .run = services_.membership.quorum().is_used() ? 1 : instance,
             .progress = step,
             .lineage = {.id = has_met_quorum_ ? instance : 0, .progress = step}},
            std::nullopt};
}

void Bootstrap::join() {
  const Membership& membership = services_.membership;
  std::optional<Rank> donor;
  for (const auto& [id, neighbour] : neighbours_) {
    // Some changes do not harm a founding that is under way, as when a peer has already finished.
    if (neighbour.asked == Asked::kToFound &&
        (has_met_quorum_ ? membership.now() < neighbour.heard_at + patience(services_.context)
                         : services_.member_list().can_found()))
      return;
    if (neighbour.has_weights && (!donor || neighbour.asked != Asked::kNo)) donor = id;
  }
  if (donor) ask(*donor, Asked::kToJoin);
}

std::size_t Bootstrap::bytes_received() const {
  std::size_t most = 0;
  for (const auto& [id, neighbour] : neighbours_) most = std::max(most, neighbour.incoming.bytes());
  return most;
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
        donor_ = start.donor;
        BindingState& binding = services_.executor.binding();
        binding.has_joined = !founding_;
        binding.is_awaited = start.tensors.in_collective && !services_.collectives.active();
        on_loaded(start.tensors, start.donor);
      });
}

Task Bootstrap::serve(Rank id, Neighbour& neighbour, const Clock& clock) {
  neighbour.serving = true;
  const Collectives& collectives = services_.collectives;
  const bool founding = founding_ && neighbour.request->founding;
  const Tensors reply = {.founding = founding,
                         .run = run_,
                         .round = clock.round,
                         .progress = clock.progress,
                         .lineage = services_.sides.lineage(),
                         .in_collective = collectives.gathering() && collectives.is_users()};
  const bool keeps_its_own = reply.founding && !services_.context.options.broadcasts();
  // The pieces that we have passed on count only if our own weights came from the same stream.
  if (!reply.founding || neighbour.source != donor_) neighbour.outgoing = {};
  return make_task(
      [this, keeps_its_own, reply, checksums = neighbour.request->payload,
       sent = neighbour.outgoing.parts()] {
        Reply rest = {{}, reply};
        if (keeps_its_own) {
          rest.differing_frozen = find_differing_frozen(services_.executor, checksums);
          return rest;
        }
        services_.jump_guard.check_live();
        Payload& parts = rest.tensors.payload;
        parts = serve_starting_weights(services_.context, services_.executor, checksums,
                                       reply.founding);
        rest.frozen_transfer = describe_frozen_transfer(services_.context.layout(), parts);
        for (const std::size_t part : sent) parts[part] = {};
        rest.pieces = cut_into_pieces(services_.context, parts);
        add_start_attachment(services_.executor, checksums, parts);
        return rest;
      },
      [this, id](Reply rest) {
        // The link may have closed, or been replaced, while the task ran.
        const auto found = neighbours_.find(id);
        if (found == neighbours_.end() || !std::exchange(found->second.serving, false)) return;
        found->second.request.reset();
        report_frozen(id, rest);
        found->second.reply = std::move(rest);
        services_.sides.on_serve(id, services_.actions);
      });
}

void Bootstrap::report_frozen(Rank taker, const Reply& reply) const {
  const std::string name = services_.member_list().describe(taker);
  if (!reply.frozen_transfer.empty()) {
    services_.actions.inform(cat("sends ", reply.frozen_transfer, ", to ", name,
                                 ", because its values differ. Equal ones are not sent."));
  }
  if (!reply.differing_frozen) return;
  services_.actions.warn(
      cat("the frozen tensor ", quote(services_.context.layout()[*reply.differing_frozen].name),
          " has other values on ", name,
          ", or on a peer behind it. With init=\"keep\" they stay different, so the peers train "
          "different models. Load the same ones on every peer."));
}

void Bootstrap::ask(Rank id, Asked why) {
  Neighbour& neighbour = neighbours_.at(id);
  if (neighbour.asked != Asked::kNo || (why != Asked::kToAdopt && !checksums_)) return;
  neighbour.asked = why;
  neighbour.heard_at = services_.membership.now();
  TensorsRequest request = {why == Asked::kToFound};
  if (why != Asked::kToAdopt)
    request.payload = request.founding ? checksums_of_subtree() : *checksums_;
  services_.outbox.push_back({id, std::move(request)});
}

bool Bootstrap::is_subtree_up(const TreeNode& tree) const {
  return std::ranges::all_of(tree.children,
                             [this](Rank child) { return neighbours_.at(child).wants_to_found(); });
}

// Where the peers of the subtree differ, some need the tensor. A checksum of 0 asks for it.
Payload Bootstrap::checksums_of_subtree() const {
  const Bytes all = to_bytes(text_of((*checksums_)[0].as()));
  for (const auto& [id, neighbour] : neighbours_) {
    if (!neighbour.wants_to_found()) continue;
    std::ranges::transform(
        all.as<std::uint64_t>(), neighbour.request->payload[0].as<std::uint64_t>(),
        all.as<std::uint64_t>().begin(),
        [](std::uint64_t ours, std::uint64_t theirs) { return ours == theirs ? ours : 0; });
  }
  return {all};
}

}  // namespace rumor
