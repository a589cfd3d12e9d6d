#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "core/backend/schedule.h"
#include "core/buffer/bytes.h"
#include "topology/address.h"
#include "topology/graph.h"

// What neighbours tell each other. A link delivers messages whole, once and in order, until it
// breaks. A peer is known by its id (`Topology::id_of`).
namespace rumor {

/// No round, counter or version reaches this, so none can wrap.
inline constexpr std::uint64_t kMaxCount = std::uint64_t{1} << 60;

inline constexpr std::size_t kMaxReasonBytes = 2000;

// Membership.

/// What a peer says of itself. Nobody else changes it.
struct Member {
  enum class State { kTraining, kStarting, kFinished, kFailed };

  std::string name;
  Rank id = 0;
  std::uint64_t version = 0;
  std::uint64_t instance = 0;  ///< Drawn anew at each start.
  State state = State::kTraining;
  bool searching = false;  ///< For peers that it has lost touch with.
  bool dial_only = false;
  Address address{};
  std::optional<Rank> contact{};  ///< Through whom a newcomer joined.
  std::vector<Rank> links{};      ///< Those that are open, sorted.
  std::string reason{};           ///< Why it failed.

  bool has_left() const { return state == State::kFinished || state == State::kFailed; }
  bool operator==(const Member&) const = default;
};

/// Flooded: records that the receiver may not have.
struct Members {
  std::vector<Member> records;
};

/// Flooded: every peer stops after this round.
struct Halt {
  std::uint64_t round = 0;
};

/// The last message on a link. The sender has left, as its record says, or needs the link no more.
struct Leave {};

// The start.

/// Asks for starting weights, with a checksum of each of the sender's tensors. With `founding`, it
/// also says that the sender's whole subtree is up, and has not been in this run before.
struct TensorsRequest {
  bool founding = false;
  Payload payload{};
};

/// The reply: a part a tensor, empty where the receiver is to keep its own.
struct Tensors {
  bool founding = false;
  std::uint64_t run = 0;
  std::uint64_t round = 0;
  std::uint64_t progress = 0;
  Payload payload{};
};

// Rounds.

/// The sender has weights, and takes part in rounds. Sent again, it mends a replica.
struct Subscribe {
  bool snapshot = true;  ///< Whether it needs one.
};

/// With `interval: auto`; else all zero.
struct IntervalVote {
  std::size_t interval = 0;  ///< Of this round.
  std::size_t proposal = 0;  ///< The greatest that the sender knows of for the next epoch, or 0.
};

/// One round of a peer's published weights.
struct Publication {
  enum class Kind {
    kDiff,
    kSnapshot,  ///< The payload is a flat copy of p.
    kResumed,   ///< A snapshot of weights from a checkpoint.
    kAverage,   ///< p is the result that `checksum` names. There is no payload.
    kWhole,     ///< In a rotation: the round's blocks of p, encoded; or nothing, out of turn.
  };

  std::uint64_t round = 0;
  std::uint64_t collectives = 0;  ///< How many the sender had completed.
  std::uint64_t progress = 0;     ///< The step that the sender's training had reached.
  std::size_t degree = 0;         ///< 0 if this round is not to be mixed on this link.
  Kind kind = Kind::kDiff;
  std::uint64_t checksum = 0;  ///< The checksum of this round's sample of the sender's p.
  Payload payload{};
  IntervalVote vote{};
  double seconds = 0;  ///< From its first frame to its last, as the receiver saw it.
  PartEnds ends{};
  bool has_extra_links =
      false;  ///< The sender has links that its graph's given weights leave no room for.

  Slice slice() const { return {round, vote.interval}; }
};

// Collectives.

/// When peers wait in different collectives, the one that comes first here is done first.
enum class Purpose {
  kAlign,    ///< Like kAverage. Nobody asks for it: it precedes a kReduce of peers that are apart.
  kReduce,   ///< The mean of gradients.
  kMean,     ///< Of numbers.
  kGather,   ///< Of numbers: for each caller its id, their count, and them.
  kPreview,  ///< Of the tensors, which stay as they are.
  kAverage,  ///< Of the tensors, which take the result.
};

inline bool moves_tensors(Purpose purpose) {
  return purpose != Purpose::kMean && purpose != Purpose::kGather;
}

/// Under `allreduce`: where the callers of a collective stand.
struct CallerState {
  std::uint64_t progress = 0;             ///< The greatest,
  std::uint64_t round = 0;                ///< and likewise.
  std::optional<std::uint64_t> digest{};  ///< Of the weights, if any caller has taken it.
  bool out_of_sync = false;               ///< Their weights differ.
  bool changes = false;                   ///< Any reduces changes of the weights, not gradients.
  bool proposes = false;                  ///< The codecs' proposals have to travel first.
  bool unchecked = false;  ///< Only some have taken a digest, so all must at the next step.
};

/// What a partial mean is of.
enum class PayloadKind { kTensors, kProposals, kAggregates };

inline constexpr std::size_t kMaxMeanValues = std::size_t{1} << 16;
inline constexpr std::size_t kMaxGatherValues = kMaxMeanValues / kMaxPeers - 2;

/// One try at a collective. It ends when the member list changes.
struct Attempt {
  std::uint64_t number = 0;
  std::uint64_t view = 0;  ///< The checksum of the member list.

  std::uint64_t id() const { return view + number * 0x9e3779b97f4a7c15; }
  bool operator==(const Attempt&) const = default;
};

/// Up the tree: the sender's whole subtree waits at `round`.
struct Ready {
  Attempt attempt{};
  std::uint64_t round = 0;
  Purpose purpose = Purpose::kMean;
  std::size_t callers = 0;     ///< With that purpose.
  bool size_mismatch = false;  ///< They gave different numbers of values.
  std::vector<double> values{};
  CallerState caller_state{};
};

/// Down the tree: every peer is ready, and the tensors may travel. After proposals, a second one
/// has what they come to.
struct Decision {
  Attempt attempt{};
  Purpose purpose = Purpose::kAverage;
  CallerState caller_state{};
  Payload payload{};

  PayloadKind payload_kind() const {
    if (purpose != Purpose::kReduce) return PayloadKind::kTensors;
    return caller_state.proposes ? PayloadKind::kProposals : PayloadKind::kAggregates;
  }
};

/// Up the tree: the mean of the sender's subtree.
struct PartialMean {
  Attempt attempt{};
  std::size_t peers = 0;  ///< Those that take part. With none, there is no payload.
  PayloadKind payload_kind = PayloadKind::kTensors;
  Payload payload{};
};

/// Down the tree, or in reply to a ResultFetch.
struct Result {
  Attempt attempt{};
  Purpose purpose = Purpose::kMean;
  bool size_mismatch = false;
  std::vector<double> values{};
  Payload payload{};
  CallerState caller_state{};
};

/// The sender has completed this many collectives.
struct ResultOffer {
  std::uint64_t count = 0;
  /// The view of the last one's result, which the sender offers. None once every peer has it.
  std::optional<std::uint64_t> held{};
};

/// Asks for the result that a ResultOffer offered.
struct ResultFetch {};

/// Up the tree: the sender's whole subtree has the result before `attempt`.
struct ResultAck {
  Attempt attempt{};
};

using Message =
    std::variant<Members, Halt, Leave, TensorsRequest, Tensors, Subscribe, Publication, Ready,
                 Decision, PartialMean, Result, ResultOffer, ResultFetch, ResultAck>;

/// The bulk of a message, or null if it has none.
inline const Payload* payload_of(const Message& message) {
  return std::visit(
      [](const auto& it) -> const Payload* {
        if constexpr (requires { it.payload; }) return &it.payload;
        return nullptr;
      },
      message);
}

/// As a destination: all open links.
inline constexpr Rank kEveryone = SIZE_MAX;

struct Envelope {
  Rank to = 0;
  Message message;
};

using Outbox = std::vector<Envelope>;

/// A neighbour's breach of the protocol.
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
