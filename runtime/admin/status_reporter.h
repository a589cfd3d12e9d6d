#pragma once

#include <map>

#include "runtime/admin/status.h"
#include "runtime/peer/engine.h"
#include "runtime/peer/step_timings.h"

namespace rumor {

/// Reports a running peer's status, for `rumor status`, `rumor stop` and the metrics.
///
/// Nobody can call a peer that only dials. So such a peer sends its status to its neighbours every
/// second, and they pass it on. Call all methods with the peer's mutex held.
class StatusReporter {
 public:
  /// `overhead` must outlive this.
  explicit StatusReporter(const Overhead& overhead) : overhead_(overhead) {}

  StepTimings& timings() { return timings_; }
  /// The engine's stats, plus the bytes of framing and the time spent waiting.
  Stats stats(const Engine& engine) const;
  /// The status without its topology.
  Status status(const Engine& engine) const;

  /// Carries out a command's request, and returns the reply.
  Packet answer(Engine& engine, const wire::Request& request) const;
  /// Returns this peer's status if it only dials, and it is time to send it to the neighbours.
  std::optional<Packet> tick(const Engine& engine, Seconds elapsed);
  /// Keeps a neighbour's status. Throws BadFrame if it is malformed, or is another peer's.
  void keep_proxied(const Engine& engine, LinkId link, const Packet& packet);

 private:
  const Overhead& overhead_;
  StepTimings timings_;
  std::map<LinkId, Status> proxied_;
  Seconds since_sent_{0};
};

}  // namespace rumor
