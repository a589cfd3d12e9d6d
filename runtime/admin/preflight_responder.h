#pragma once

#include <cstddef>
#include <optional>
#include <set>

#include "runtime/discovery/discovery.h"
#include "runtime/grpc/request_reply.h"

namespace rumor {

/// Listens in a peer's place, with its credentials, so that `rumor check` can test addresses before
/// a run. It answers status requests, and tells real peers to try again later.
class PreflightResponder {
 public:
  /// Throws InvalidArgument if it cannot listen.
  explicit PreflightResponder(const ClusterSpec& cluster);
  /// Waits briefly for the last reply to arrive.
  ~PreflightResponder() {
    server_->drain(kLingerAtStart, [] { return true; }, {});
  }

  /// How many other peers of the topology have asked it.
  std::size_t askers() {
    return server_->locked([this] { return askers_.size(); });
  }

 private:
  std::set<std::string> askers_;
  std::optional<RequestReply> server_;
};

}  // namespace rumor
