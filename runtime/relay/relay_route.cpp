#include "runtime/relay/relay_route.h"

#include "core/buffer/checksum.h"
#include "core/util/text.h"

namespace rumor {

std::optional<RelayRoute> relay_route(const Topology& topology) {
  if (!topology.relay) return std::nullopt;
  const std::string names = join(topology.names);
  return RelayRoute{*topology.relay,
                    cat(topology.run, " ", checksum(std::as_bytes(std::span(names))))};
}

}  // namespace rumor
