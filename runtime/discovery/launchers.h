#pragma once

#include <functional>
#include <optional>
#include <string>

#include "topology/address.h"
#include "topology/graph.h"

namespace rumor {

/// What torchrun, srun or mpirun has told this process.
struct Launch {
  Rank rank = 0;
  std::size_t size = 1;
  std::string run;     ///< Distinguishes this job from others that meet at the same address.
  Address rendezvous;  ///< Where rank 0 waits for the others.
};

/// Looks up an environment variable, and gives "" if it is not set.
using Variables = std::function<std::string(const char*)>;

/// Returns nothing if no launcher started this process. Throws InvalidArgument if the launcher's
/// variables make no sense, or if they give no address and `RUMOR_RENDEZVOUS` is not set.
std::optional<Launch> find_launch(const Variables& variables);

}  // namespace rumor
