#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "algorithms/sampling/sampler_news.h"
#include "core/backend/schedule.h"
#include "core/buffer/bytes.h"
#include "core/util/overloaded.h"
#include "topology/address.h"
#include "topology/graph.h"

// The messages that neighbours exchange. A link delivers messages whole, once and in order, until
// it breaks. A peer is known by its id (`Topology::id_of`).
namespace rumor {

/// Validation refuses any round, counter or version from this value on, so that none can wrap.
inline constexpr std::uint64_t kMaxCount = std::uint64_t{1} << 60;

inline constexpr std::size_t kMaxReasonBytes = 2000;

// Membership.

/// What a peer's weights descend from: the run's start, or the last checkpoint that was loaded.
/// Peers mix only if their lineages have the same id.
struct Lineage {
  enum class Origin {
    kStart,
    kResume,  ///< A checkpoint that was loaded before the first step.
    kLoad,    ///< A checkpoint that was loaded in mid-run.
  };

  std::uint64_t id = 0;
  Origin origin = Origin::kStart;
  std::uint64_t progress = 0;     ///< The checkpoint's progress.
  std::uint64_t round = 0;        ///< The round after which it was loaded in mid-run.
  std::uint64_t collectives = 0;  ///< How many collectives had been completed by then.

  bool operator==(const Lineage&) const = default;
};

/// What a peer had done when it met peers from which it had been apart.
struct Standing {
  std::uint64_t progress = 0;
  std::uint64_t steps = 0;         ///< The steps since they parted.
  double seconds = 0;              ///< The time that it spent on those steps.
  bool has_young_lineage = false;  ///< It has hardly trained since its lineage began.
  bool parted_by_load = false;     ///< They were still together when it last loaded a checkpoint.

  bool operator==(const Standing&) const = default;
};

/// A peer's record in the member list. Only that peer changes it.
struct Member {
  enum class State { kTraining, kStarting, kFinished, kFailed };

  std::string name;
  Rank id = 0;
  std::uint64_t version = 0;
  std::uint64_t instance = 0;  ///< A random number that changes each time the peer starts.
  State state = State::kTraining;
  bool searching = false;  ///< It is dialing peers that it has lost touch with.
  bool dial_only = false;
  Address address{};
  std::optional<Rank> contact{};  ///< For a newcomer: the peer through which it joined.
  std::vector<Rank> links{};      ///< The peers to which it has an open link, sorted.
  std::string reason{};           ///< Why it failed.
  Lineage lineage{};
  std::vector<Rank> held_links{};      ///< Its links over which nothing may mix yet, sorted.
  std::optional<Standing> standing{};  ///< Only while it sees several sides.
  bool uses_quorum = false;            ///< It may start without some peers of the topology.

  bool has_left() const { return state == State::kFinished || state == State::kFailed; }
  bool operator==(const Member&) const = default;
};

/// Records that the receiver may not have. Each peer passes new ones on to its neighbours.
struct Members {
  std::vector<Member> records;
};

/// Tells every peer to stop after this round. Each peer passes it on to its neighbours.
struct Halt {
  std::uint64_t round = 0;
};

/// The last message on a link. The sender has left the run, or no longer needs the link.
struct Leave {};

/// The sender has waited for longer than its `step_timeout`. A neighbour whose user has made no
/// call for that long must step aside.
struct Overdue {
  double seconds = 0;
};

// The checks of loop_checks.h.

/// Identifies the sender's first gradient, as in BindingState.
struct FirstGradient {
  double magnitudes = 0;
  double sum = 0;
};

/// The sender's program has loaded new weights at this step.
struct Loaded {
  std::uint64_t progress = 0;
};

// The bootstrap.

/// Asks for starting weights. The payload has a checksum of each of the sender's tensors. It is
/// empty if the sender is giving up weights that it has trained, and needs all but the frozen
/// tensors.
struct TensorsRequest {
  /// The sender's whole subtree is up, and none of it has been in this run before.
  bool founding = false;
  Payload payload{};
};

/// The reply to a TensorsRequest. bootstrap_tensors.h describes the payload.
struct Tensors {
  bool founding = false;
  std::uint64_t run = 0;
  std::uint64_t round = 0;
  std::uint64_t progress = 0;
  Payload payload{};
  Lineage lineage{};
  /// How many TensorPieces came ahead of it. The parts that they hold are empty here.
  std::uint64_t pieces = 0;
  bool in_collective = false;  ///< The sender's program waits for the others in a collective.
};

/// Some bytes of one part of large starting weights. See tensor_stream.h.
struct TensorPiece {
  std::uint64_t number = 0;  ///< Its place in the stream. Piece 0 begins a new stream.
  std::size_t part = 0;
  std::size_t offset = 0;
  std::uint64_t checksum = 0;  ///< The checksum of the whole part.
  Payload payload{};
};

// Gossip rounds.

/// Padding that opens a link under `interval: auto`, so that the receiver can measure the link.
struct Probe {
  Payload payload{};
  double seconds = 0;  ///< As in Publication.
};

/// Says that the sender has weights. The sender repeats it to ask for a new snapshot.
struct Subscribe {
  bool snapshot = true;  ///< Whether the sender needs a snapshot of the receiver's weights.
};

/// Both fields are 0 unless the option `interval` is `auto`.
struct IntervalVote {
  std::size_t interval = 0;  ///< The interval of this round.
  std::size_t proposal = 0;  ///< The greatest known proposal for the next epoch, or 0.
};

/// See withheld_jump.h.
struct JumpReport {
  float limit = 0;     ///< The largest diff that the sender lets pass, or 0 if it has no limit.
  float withheld = 0;  ///< The size of the jump that it is withholding, or 0.
  float change = 0;    ///< Its largest change of a weight, while a neighbour withholds. Else 0.

  /// Keeps the greater of each field.
  void merge(const JumpReport& other) {
    *this = {std::max(limit, other.limit), std::max(withheld, other.withheld),
             std::max(change, other.change)};
  }
  bool operator==(const JumpReport&) const = default;
};

/// One round of a peer's published weights p.
struct Publication {
  enum class Kind {
    kDiff,
    kSnapshot,  ///< The payload is a flat copy of p.
    kAverage,   ///< p is the average whose id is in `checksum`. There is no payload.
    kWhole,     ///< The encoded blocks of p itself. It is empty if it is another neighbour's turn.
  };

  std::uint64_t round = 0;
  std::uint64_t collectives = 0;  ///< How many collectives the sender had completed.
  std::uint64_t progress = 0;     ///< The step that the sender's training had reached.
  std::size_t degree = 0;  ///< The sender's degree, or 0 if this link must not mix this round.
  Kind kind = Kind::kDiff;
  std::uint64_t checksum = 0;  ///< The checksum of this round's window of p.
  Payload payload{};
  IntervalVote vote{};
  double seconds = 0;  ///< The time from its first frame to its last, as the receiver measured it.
  PartEnds ends{};
  bool has_extra_links = false;  ///< See `Mixing::is_extra_link`.
  /// See speculative_send.h. A head has only a slice and a payload.
  Portion portion = Portion::kAll;
  std::uint64_t lineage = 0;  ///< The id of the sender's lineage.
  JumpReport jumps{};
  /// Under staleness, see offers.h. Under pairwise gossip, only an offer has a payload.
  bool is_offer = false;
  std::uint64_t reference = 0;  ///< The id of the reference that a pairwise offer builds on.
  float momentum_share = 0;     ///< As in ExchangePlan. Both ends use the lesser of theirs.
  bool is_late = false;         ///< See exchange.h.
  bool is_behind = false;       ///< See catch_up.h.
  bool is_spread = false;       ///< For a snapshot: its payload follows in SnapshotPieces.

  Slice slice() const { return {round, vote.interval}; }
  std::size_t parts() const { return count_parts(payload, ends); }
  /// Whether the payload is in the run's codecs.
  bool is_encoded() const {
    return kind == Kind::kDiff || (kind == Kind::kWhole && !payload.empty());
  }
};

/// The next bytes of a snapshot that is spread over several rounds.
struct SnapshotPiece {
  Payload payload{};
};

/// What a peer at its own pace knows of the run's clock. See run_clock.h.
struct Progress {
  /// The last round that the sender has served, or 0 if it has taken no step with its weights.
  std::uint64_t own_round = 0;
  /// The furthest round and step on the sender's side.
  std::uint64_t round = 0;
  std::uint64_t progress = 0;
  std::uint64_t lineage = 0;
  JumpReport jumps{};
  std::size_t interval = 0;  ///< This and `proposals` are only for `interval: auto`.
  /// Sent up the tree: how many peers of the subtree propose each of the possible intervals.
  std::vector<std::size_t> proposals{};
  std::uint64_t acknowledged = 0;  ///< How many of these messages the sender has received.
  std::uint64_t offers_received = 0;
  bool is_released = false;  ///< Neither end holds the link, as far as the sender knows.
};

// Collectives.

/// What a collective computes. When peers wait in different ones, the first listed here runs first.
enum class Purpose {
  kAlign,    ///< Like kAverage. It runs in place of a kReduce when the peers' weights differ.
  kReduce,   ///< The mean of gradients.
  kMean,     ///< The mean of numbers. See numbers.h.
  kGather,   ///< Each caller's id, followed by the count of its numbers and then the numbers.
  kPreview,  ///< The mean of the tensors, which stay as they are.
  kAverage,  ///< The mean of the tensors, which then replaces them.
};

inline bool moves_tensors(Purpose purpose) {
  return purpose != Purpose::kMean && purpose != Purpose::kGather;
}

/// The two greatest of the callers' values.
struct TopTwo {
  float first = 0;
  float second = 0;
};

/// The state of the peers in a collective, merged on the way up the tree. Gossip sets only
/// `changes`, `has_jump`, `merges` and `is_behind`.
struct CallerState {
  std::uint64_t progress = 0;  ///< The greatest progress of any caller.
  std::uint64_t round = 0;     ///< The greatest round of any caller.
  /// The checksum of the weights, if any caller took one.
  std::optional<std::uint64_t> checksum{};
  bool out_of_sync = false;        ///< The callers' weights differ.
  bool reduces_changes = false;    ///< Some caller has changes of weights, and no gradients.
  bool proposes = false;           ///< The codecs' proposals must travel first.
  bool checksums_missing = false;  ///< Only some took a checksum, so all must at the next step.
  TopTwo changes{};    ///< Of each caller, the largest change of a weight. See compared_jump.h.
  TopTwo gradients{};  ///< Of each caller, the largest value of its gradients.
  /// A caller's change has passed its limit. In a Decision, it has also dwarfed all the others, and
  /// that caller is left out.
  bool has_jump = false;
  bool merges = false;     ///< Equal sides have met, so peers that are behind count too.
  bool is_behind = false;  ///< All callers are still catching up, as in catch_up.h.

  /// For a Decision or a Result: whether it leaves out the caller that gave this change.
  bool leaves_out(float change) const { return has_jump && change == changes.first; }
};

/// What the payload of a PartialMean holds.
enum class PayloadKind { kTensors, kProposals, kAggregates };

inline constexpr std::size_t kMaxMeanValues = std::size_t{1} << 16;
inline constexpr std::size_t kMaxGatherValues = kMaxMeanValues / kMaxPeers - 2;

/// One try at a collective. A change of the member list ends it, and starts another.
struct Attempt {
  std::uint64_t number = 0;  ///< How many collectives were completed before this one.
  std::uint64_t view = 0;    ///< The checksum of the member list.

  std::uint64_t id() const { return view + number * 0x9e3779b97f4a7c15; }
  bool operator==(const Attempt&) const = default;
};

/// Goes up the tree when the sender's whole subtree waits at `round`.
struct Ready {
  Attempt attempt{};
  std::uint64_t round = 0;
  Purpose purpose = Purpose::kMean;
  std::size_t callers = 0;     ///< How many peers of the subtree have that purpose.
  bool size_mismatch = false;  ///< They gave different numbers of values.
  std::vector<double> values{};
  CallerState caller_state{};
  std::uint64_t lineage = 0;  ///< The id of the subtree's lineage.
};

/// Goes down the tree when every peer is ready, so that the tensors may travel. If proposals travel
/// first, a second Decision carries the agreed values as its payload.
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

/// Goes up the tree with one piece of the mean of the sender's subtree. If there are several
/// pieces, the final ones come down the tree likewise, in place of a Result. See mean_pieces.h.
struct PartialMean {
  Attempt attempt{};
  std::size_t peers = 0;  ///< How many peers contributed. With none, there is no payload.
  PayloadKind payload_kind = PayloadKind::kTensors;
  Payload payload{};
  std::size_t piece = 0;
  bool is_final = false;  ///< It is the mean of all peers.
};

/// Goes down the tree, or answers a ResultFetch.
struct Result {
  Attempt attempt{};
  Purpose purpose = Purpose::kMean;
  bool size_mismatch = false;
  std::vector<double> values{};
  Payload payload{};
  CallerState caller_state{};
};

/// Says how many collectives the sender has completed, and offers the last result.
struct ResultOffer {
  std::uint64_t count = 0;
  /// The view of the result that the sender holds. None once every peer has that result.
  std::optional<std::uint64_t> held{};
};

/// Asks for the result that a ResultOffer offered.
struct ResultFetch {};

/// Goes up the tree when the sender's whole subtree has the result that precedes `attempt`.
struct ResultAck {
  Attempt attempt{};
};

using Message =
    std::variant<Members, Halt, Leave, TensorsRequest, Tensors, Subscribe, Publication, Ready,
                 Decision, PartialMean, Result, ResultOffer, ResultFetch, ResultAck, Overdue, Probe,
                 Progress, TensorPiece, SnapshotPiece, SamplerNews, FirstGradient, Loaded>;

/// Returns null if that kind of message has no payload.
inline const Payload* payload_of(const Message& message) {
  return std::visit(
      [](const auto& it) -> const Payload* {
        if constexpr (requires { it.payload; }) return &it.payload;
        return nullptr;
      },
      message);
}

/// As a destination, this means all open links.
inline constexpr Rank kEveryone = SIZE_MAX;

struct Envelope {
  Rank to = 0;
  Message message;
};

using Outbox = std::vector<Envelope>;

/// A neighbour has broken the protocol.
struct Violation {
  Rank neighbour;
  std::string what;  ///< Completes the sentence "peer X ...".
};

}  // namespace rumor
