#include "algorithms/node/node.h"

#include <rumor/error.h>

#include <fmt/format.h>

#include <utility>

#include "core/util/text.h"

namespace rumor {

Node::Node(const EngineContext& context, const Member& self, Executor& executor)
    : services_(context, self, executor),
      protocol_(context.options.registry_entry.make_protocol(services_)) {
  advance();
}

std::vector<Rank> Node::awaited() const {
  return protocol_->running() ? protocol_->awaited() : services_.collectives.awaited();
}

std::optional<std::string> Node::describe_transfer() const {
  if (services_.collectives.is_averaging()) {
    return cat("has received ", static_cast<int>(100 * services_.collectives.share_received()),
               "% of the average");
  }
  const std::size_t bytes = services_.bootstrap.bytes_received();
  if (bytes == 0) return std::nullopt;
  return fmt::format("has received {:.1f} MB of the run's weights",
                     static_cast<double>(bytes) / 1e6);
}

void Node::use_samplers(const std::function<void(Samplers&)>& use) {
  use(services_.samplers);
  services_.flush_outbox();
}

void Node::begin(Request request) {
  on_activity();
  requests_.begin(std::move(request));
  advance();
}

// The Halt message travels ahead of the rounds that each peer waits for, so it reaches every peer
// before that peer passes the chosen round.
void Node::halt() {
  if (membership().has_left()) return;
  stop_after(protocol_->clock().round + 2 + protocol_->max_lead());
  advance();
}

void Node::tick(double seconds) {
  services_.membership.tick(seconds);
  services_.sides.tick(seconds);
  deadline_.tick(seconds, requests_.is_waiting(), services_.outbox);
  advance();
}

void Node::on_open(Rank id, const Hello& hello) {
  if (membership().links().contains(id)) {
    close(id, LinkEnd{LinkEnd::Kind::kDeclined, "a new link replaces it"});
  }
  services_.membership.on_open(id, hello);
  services_.sides.on_open(id);
  services_.bootstrap.on_open(id);
  services_.samplers.on_open(id);
  protocol_->on_open(id);
  if (last_round()) services_.outbox.push_back({id, Halt{*last_round()}});
  advance();
}

void Node::on_unopened(Rank id, const LinkEnd& end) {
  services_.membership.on_unopened(id, end, services_.actions);
  advance();
}

void Node::on_close(Rank id, const LinkEnd& end) {
  close(id, end);
  advance();
}

void Node::receive(Rank from, Message message) {
  try {
    dispatch(from, message);
  } catch (const Violation& violation) {
    return reject(violation);
  }
  advance();
}

void Node::reject(const Violation& violation) {
  services_.membership.record_violation(violation, services_.actions);
  hang_up(violation.neighbour);
  advance();
}

void Node::finish(const Completion& completion) {
  on_activity();
  for (std::string& text : services_.executor.take_warnings())
    services_.actions.warn(std::move(text));
  requests_.finish(completion);
  for (const Violation& violation : std::exchange(services_.violations, {})) {
    const bool banned = services_.membership.record_violation(violation, services_.actions);
    if (banned) hang_up(violation.neighbour);
  }
  if (const auto link = std::exchange(services_.link_without_memory, std::nullopt))
    decline_for_memory(link->first, link->second);
  advance();
}

void Node::dispatch(Rank from, Message& message) {
  Bootstrap& bootstrap = services_.bootstrap;
  Collectives& collectives = services_.collectives;
  std::visit(Overloaded{[&](Members& it) { services_.membership.receive(from, it); },
                        [&](Halt& it) { stop_after(it.round); },
                        [&](Leave& /*it*/) { close(from, std::nullopt); },
                        [&](Overdue& it) {
                          if (deadline_.has_missed(it)) step_aside(it.seconds);
                        },
                        [&](TensorsRequest& it) { bootstrap.receive(from, std::move(it)); },
                        [&](Tensors& it) { bootstrap.receive(from, std::move(it)); },
                        [&](TensorPiece& it) { bootstrap.receive(from, it); },
                        [&](SamplerNews& it) { services_.samplers.receive(from, it); },
                        [&](FirstGradient& it) { services_.loop_checks.receive(from, it); },
                        [&](Loaded& it) { services_.loop_checks.receive(from, it); },
                        [&](Probe& it) { protocol_->receive(from, it); },
                        [&](Progress& it) { protocol_->receive(from, it); },
                        [&](SnapshotPiece& it) { protocol_->receive(from, it); },
                        [&](Subscribe& it) {
                          bootstrap.on_subscribe(from);
                          protocol_->receive(from, it);
                        },
                        [&](Publication& it) { protocol_->receive(from, std::move(it)); },
                        [&](Ready& it) { collectives.receive(from, std::move(it)); },
                        [&](Decision& it) { collectives.receive(from, std::move(it)); },
                        [&](PartialMean& it) { collectives.receive(from, std::move(it)); },
                        [&](Result& it) { collectives.receive(std::move(it)); },
                        [&](ResultOffer& it) { services_.results.receive(from, it); },
                        [&](ResultFetch& it) { services_.results.receive(from, it); },
                        [&](ResultAck& it) { services_.results.receive(from, it); }},
             message);
}

void Node::stop_after(std::uint64_t round) {
  if (last_round() && *last_round() <= round) return;
  services_.last_round = round;
  services_.outbox.push_back({kEveryone, Halt{round}});
}

// Without `end`, one side has closed the link on purpose.
void Node::close(Rank id, const std::optional<LinkEnd>& end) {
  services_.flush_outbox();
  services_.membership.on_close(id, end, services_.actions);
  services_.sides.on_close(id);
  services_.bootstrap.on_close(id);
  protocol_->on_close(id, !end);
  services_.loop_checks.on_close(id);
  services_.results.on_close(id);
  services_.collectives.on_close(id);
}

void Node::hang_up(Rank id) {
  close(id, LinkEnd{LinkEnd::Kind::kDeclined, "it broke the protocol"});
  services_.actions.hangups.push_back(id);
}

// A neighbour that has left may still hold a replica, although its link is closed.
void Node::decline_for_memory(Rank id, const std::string& error) {
  if (!membership().links().contains(id)) return protocol_->on_close(id, false);
  services_.actions.warn(cat("declined the link to ", member_list().describe(id),
                             ", and will try again later: ", error));
  close(id, LinkEnd{LinkEnd::Kind::kDeclined, "there is no memory for it"});
  services_.actions.hangups.push_back(id);
  services_.membership.limit_links();
}

void Node::step_aside(double seconds) {
  services_.membership.step_aside(seconds, services_.actions, services_.outbox);
  for (const Rank id : std::set(membership().links())) {
    services_.outbox.push_back({id, Leave{}});
    close(id, std::nullopt);
  }
}

void Node::on_activity() {
  deadline_.on_activity();
  services_.membership.come_back();
}

// Runs after every input, and does whatever the new state calls for.
void Node::advance() {
  update_membership();
  if (!membership().has_left()) {
    services_.bootstrap.advance();
    requests_.advance();
    services_.samplers.advance();
  }
  services_.flush_outbox();
}

// Each change that the sides make to this peer's record must be announced, and may change the
// sides.
void Node::update_membership() {
  Sides& sides = services_.sides;
  if (protocol_->sees_other_lineage() ||
      services_.collectives.sees_other_lineage(sides.lineage().id))
    sides.on_other_lineage();
  do {
    update_links();
    if (membership().has_left()) return;
    sides.update(requests_.state(), services_.actions);
  } while (membership().is_disturbed() && member_list().has_own_news());
  if (sides.take_has_merged()) services_.collectives.on_merge();
  if (services_.view.id == member_list().view()) return;
  services_.view = {member_list().view(), member_list().tree(), member_list().absent()};
  services_.results.on_new_view();
  protocol_->on_new_view();
}

void Node::update_links() {
  const Collectives& collectives = services_.collectives;
  const Membership::NodeState state = {
      .run = services_.bootstrap.run(),
      .needs_others = protocol_->running() || collectives.active() || services_.results.holds(),
      .halting = last_round().has_value(),
      .in_collective = collectives.is_users(),
      .is_averaging = collectives.is_averaging() && services_.view.id == member_list().view()};
  while (true) {
    if (const auto reason =
            services_.membership.update(state, services_.actions, services_.outbox)) {
      return fail(std::make_exception_ptr(PeerFailure(*reason)), *reason);
    }
    const std::optional<Rank> surplus = membership().surplus();
    if (!surplus) break;
    services_.outbox.push_back({*surplus, Leave{}});
    close(*surplus, std::nullopt);
  }
}

}  // namespace rumor
