#pragma once

#include <cstddef>
#include <memory>
#include <set>

#include "runtime/admin/admin_client.h"

namespace rumor {

class RequestReply;

/// Listens in a peer's place, with its credentials, so that `rumor check` can test addresses before
/// a run. It answers status requests, and tells real peers to try again later.
class PreflightResponder {
 public:
  /// Throws InvalidArgument if it cannot listen.
  explicit PreflightResponder(const ClusterSpec& cluster);
  /// Waits briefly for the last reply to arrive.
  ~PreflightResponder();

  /// How many other peers of the topology have asked it.
  std::size_t askers() const;

 private:
  const Status status_;
  std::set<std::string> askers_;
  std::unique_ptr<RequestReply> server_;
};

}  // namespace rumor
