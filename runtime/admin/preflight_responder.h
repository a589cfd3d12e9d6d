#pragma once

#include <cstddef>
#include <memory>

#include "runtime/discovery/discovery.h"

namespace rumor {

/// Listens in a peer's place, with its credentials, so that addresses can be checked before a run.
/// It answers guests, and tells real peers to try again later.
class PreflightResponder {
 public:
  /// Throws InvalidArgument if it cannot listen.
  explicit PreflightResponder(const ClusterSpec& cluster);
  ~PreflightResponder();

  /// How many other peers of the topology have asked it.
  std::size_t askers() const;

 private:
  class Answerer;
  std::unique_ptr<Answerer> answerer_;
};

}  // namespace rumor
