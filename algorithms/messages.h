#pragma once

#include <cstdint>
#include <string>
#include <variant>
#include <vector>

#include "core/bytes.h"
#include "topology/graph.h"

// What neighbours tell each other. A link delivers messages whole, once and in order.
namespace rumor {

/// One round of a peer's published weights.
struct Publication {
  std::uint64_t round = 0;
  std::uint64_t collectives = 0;  ///< How many the sender had completed.
  std::size_t degree = 0;
  bool snapshot = false;    ///< The payload is a flat copy of p, and not a diff.
  std::uint64_t audit = 0;  ///< The checksum of this round's sample of the sender's p.
  Payload payload;
};

/// Up the tree at the start: a checksum of each of the sender's tensors.
struct Digests {
  Payload payload;
};

/// Down the tree in reply: a part a tensor, empty where the checksums were equal.
struct Tensors {
  Payload payload;
};

/// When peers wait in different collectives, the one that comes first here is done first.
enum class Purpose {
  kMean,     ///< Of numbers.
  kPreview,  ///< Of the tensors, which stay as they are.
  kAverage,  ///< Of the tensors, which take the result.
};

inline constexpr std::size_t kMaxMeanValues = std::size_t{1} << 16;

/// Up the tree: the sender's whole subtree waits in collective `number`, at `round`.
struct Ready {
  std::uint64_t number = 0;
  std::uint64_t round = 0;
  Purpose purpose = Purpose::kMean;
  std::size_t callers = 0;  ///< Of `mean()`.
  std::vector<double> sums;
};

/// Down the tree: every peer is ready.
struct Decision {
  std::uint64_t number = 0;
  Purpose purpose = Purpose::kMean;
  std::vector<double> means;
};

/// Up the tree: the mean tensors of the sender's subtree.
struct PartialMean {
  std::uint64_t number = 0;
  std::size_t peers = 0;
  Payload payload;
};

/// Down the tree: the mean tensors of all peers.
struct FinalMean {
  std::uint64_t number = 0;
  Payload payload;
};

/// The sender has finished, and sends nothing more.
struct Leave {};

using Message =
    std::variant<Publication, Digests, Tensors, Ready, Decision, PartialMean, FinalMean, Leave>;

struct Envelope {
  Rank to = 0;
  Message message;
};

using Outbox = std::vector<Envelope>;

/// Thrown inside the engine when a neighbour breaks the protocol.
struct Violation {
  Rank neighbour;
  std::string deed;  ///< Completes "peer X ...".
};

/// For `std::visit`.
template <typename... Cases>
struct Overloaded : Cases... {
  using Cases::operator()...;
};
template <typename... Cases>
Overloaded(Cases...) -> Overloaded<Cases...>;

}  // namespace rumor
