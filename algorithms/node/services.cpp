#include "algorithms/node/services.h"

#include <utility>

namespace rumor {

void Services::flush_outbox() {
  for (Envelope& envelope : std::exchange(outbox, {})) {
    if (envelope.to == kEveryone) {
      for (const Rank id : membership.links()) actions.messages.push_back({id, envelope.message});
    } else if (membership.links().contains(envelope.to)) {
      actions.messages.push_back(std::move(envelope));
    }
  }
}

void Services::leave(std::exception_ptr error, const std::optional<std::string>& reason) {
  if (membership.has_left()) return;
  samplers.report_all();
  flush_outbox();
  membership.leave(reason, actions);
  failure = std::move(error);
}

}  // namespace rumor
