#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "topology/address.h"

namespace prometheus {
class Collectable;
class Exposer;
}  // namespace prometheus

namespace rumor {

namespace wire {
class Reply;
}

/// Reads the option `metrics`. Throws InvalidArgument.
std::optional<Address> parse_metrics_address(const std::string& text);

/// Serves a peer's status to Prometheus, at /metrics.
class MetricsEndpoint {
 public:
  /// `read` runs on one of the endpoint's threads. Throws InvalidArgument if it cannot listen.
  MetricsEndpoint(const Address& address, std::function<wire::Reply()> read);
  /// Waits for a scrape that is under way.
  ~MetricsEndpoint();

 private:
  std::shared_ptr<prometheus::Collectable> collector_;
  std::unique_ptr<prometheus::Exposer> exposer_;
};

}  // namespace rumor
