#pragma once

#include <exception>
#include <optional>

#include "algorithms/checks/loop_checks.h"
#include "algorithms/collectives/collectives.h"
#include "algorithms/jumps/compared_jump.h"
#include "algorithms/membership/membership.h"
#include "algorithms/node/bootstrap.h"
#include "algorithms/node/executor.h"
#include "algorithms/node/requests.h"
#include "algorithms/sampling/samplers.h"
#include "algorithms/sides/sides.h"

namespace rumor {

/// The parts of a Node that are the same under every algorithm. A sync protocol builds on them.
struct Services {
  /// `run` and `tensors` must outlive this.
  Services(const EngineContext& run, const Member& record, Executor& tensors)
      : context(run), executor(tensors), membership(run.topology, record, run.options) {}

  const MemberList& member_list() const { return membership.member_list(); }
  Rank self() const { return member_list().self().id; }
  /// Turns the outbox into actions. Messages for links that are not open are dropped.
  void flush_outbox();
  /// Leaves the run: as finished, or with an `error` and a `reason` for the others as failed.
  void leave(std::exception_ptr error, const std::optional<std::string>& reason);

  const EngineContext& context;
  Executor& executor;                                ///< Only tasks may use it.
  JumpGuard jump_guard{context, executor};           ///< Only tasks may use it.
  ComparedJump compared_jump{executor, jump_guard};  ///< Only tasks may use it.

  Outbox outbox;
  Actions actions;
  Outcome outcome;  ///< The outcome of the request under way.
  /// Violations that a task has found. The node records them after the task's completion.
  std::vector<Violation> violations;
  /// A neighbour for whose link a task found no memory, and the error. The node declines the link.
  std::optional<std::pair<Rank, std::string>> link_without_memory;
  /// The round after which the run stops, if someone has asked it to.
  std::optional<std::uint64_t> last_round;
  std::exception_ptr failure;

  Membership membership;
  Sides sides{membership, context.options};
  Bootstrap bootstrap{*this};
  View view = {0, member_list().tree()};
  ResultDelivery results{view, outbox};
  Collectives collectives{context, view, results, executor, outbox};
  Samplers samplers{membership, context.options, outbox};
  LoopChecks loop_checks{membership, context.options, outbox, actions};
};

}  // namespace rumor
