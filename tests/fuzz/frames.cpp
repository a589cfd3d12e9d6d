// An input is a mode, then records: a byte that says what the peers do first, and a header and a
// payload, each after its length in two bytes.

#include <algorithm>

#include "runtime/admin/status_reporter.h"
#include "runtime/grpc/handshake.h"
#include "runtime/grpc/wire.h"
#include "tests/fuzz/target.h"
#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

enum Mode : char {
  kRaw,
  kHandshake,
  kStatus,
  kStarting,
  kStarted,
  kReducing,
  kRotating,
  kPairing,
  kModes
};

constexpr std::size_t kPeers = 3;

struct Record {
  unsigned char action = 0;
  std::string header;
  std::string payload;
};

std::vector<Record> read_records(std::string_view rest) {
  const auto take = [&](std::size_t size) {
    const std::string_view piece = rest.substr(0, size);
    rest.remove_prefix(piece.size());
    return std::string(piece);
  };
  const auto take_field = [&] {
    const std::string length = take(2) + std::string(2, '\0');
    return take(load<std::uint16_t>(std::as_bytes(std::span(length)).data()));
  };
  std::vector<Record> records;
  while (!rest.empty())
    records.push_back({static_cast<unsigned char>(take(1)[0]), take_field(), take_field()});
  return records;
}

std::string write_record(unsigned char action, Packet packet) {
  std::string payload;
  for (const Bytes& part : packet.payload) {
    packet.header.add_parts(part.size());
    payload += text_of(part.as());
  }
  std::string text(1, static_cast<char>(action));
  for (const std::string& field : {packet.header.SerializeAsString(), payload}) {
    text += {static_cast<char>(field.size()), static_cast<char>(field.size() >> 8)};
    text += field;
  }
  return text;
}

std::string seal(const Record& record, std::uint64_t sequence) {
  const auto varint = [](std::uint64_t value) {
    std::string text;
    for (; value >= 0x80; value >>= 7) text += static_cast<char>(value | 0x80);
    return text + static_cast<char>(value);
  };
  // Of two values of a field, protobuf takes the last.
  const std::string header = record.header + '\x08' + varint(sequence);
  const std::string covered = header + record.payload;
  const std::uint64_t sum = checksum(std::as_bytes(std::span(covered)));
  return '\x0a' + varint(header.size()) + header + '\x11' +
         std::string(text_of(std::as_bytes(std::span(&sum, 1)))) + '\x1a' +
         varint(record.payload.size()) + record.payload;
}

const char* algorithm_of(Mode mode) {
  if (mode == kPairing) return "pairwise";
  return mode == kReducing ? "allreduce" : "low_precision";
}

class Peers {
 public:
  explicit Peers(Mode mode)
      : options({.algorithm = algorithm_of(mode),
                 .codec = mode == kReducing ? "terngrad:shared=true,block=16" : "minmax8:block=16",
                 .failure_timeout = 1,
                 .threads = 1}),
        graph(mode == kRotating ? "one_peer_exponential" : "ring") {}

  void settle() {
    for (int events = 0; events < 300 && network.advance(); ++events) {
    }
  }

  void act(unsigned char action) {
    const std::vector<Request> calls = {StepRequest{},
                                        CollectiveRequest{Purpose::kMean, {1.0}},
                                        CollectiveRequest{Purpose::kGather, {1.0}},
                                        CollectiveRequest{Purpose::kAverage},
                                        ResyncRequest{},
                                        ReplicaRequest{1},
                                        FinishRequest{}};
    for (Rank rank = 0; rank < kPeers; ++rank) {
      const Node& node = network.engine(rank).node();
      if ((action >> (3 + rank) & 1) == 0 || node.busy() || node.membership().has_left()) continue;
      fleet.peers[rank].nudge(action);
      network.begin(rank, calls[action % 8 % calls.size()]);
    }
    if ((action & 0x40) != 0) network.tick(0.5);
    settle();
  }

  Fleet fleet{kPeers, 20};
  ValidatedOptions options;
  std::string graph;
  SimNetwork network{fleet.views(), make_topology(graph, kPeers, ""), options, 0};
  Identity identity{"token", RunFingerprint(network.topology(), options, network.layout())};
};

void run_frame(std::span<const std::byte> input) {
  if (input.empty()) return;
  const auto mode = static_cast<Mode>(static_cast<unsigned char>(input[0]) % kModes);
  Peers peers(mode);
  if (mode >= kStarted) peers.settle();
  // Enough to open the links, and too few to start the run.
  for (int events = 0; mode == kStarting && events < 10; ++events) peers.network.advance();
  Handshake handshake(peers.identity, {"peer0"}, std::nullopt);
  FrameReader reader;
  reader.allow(payload_limits(peers.network.context()));
  std::uint64_t sequence = 0;
  try {
    for (const Record& record : read_records(text_of(input.subspan(1)))) {
      const std::string frame = mode == kRaw ? record.header : seal(record, sequence++);
      const std::size_t cut = std::min<std::size_t>(record.action, frame.size());
      std::optional<Packet> packet =
          reader.read(Payload{to_bytes(frame.substr(0, cut)), to_bytes(frame.substr(cut))});
      if (!packet || mode == kRaw) continue;
      if (mode == kHandshake) {
        handshake.receive(*packet);
      } else if (mode == kStatus) {
        topology_in(read_statuses(*packet)[0]);
      } else {
        peers.act(record.action);
        // The first link is between peers 1 and 0.
        peers.network.links().send(record.action >> 7, to_message(std::move(*packet)));
        peers.settle();
      }
    }
  } catch (const BadFrame&) {
    return;
  } catch (const Refusal&) {
    return;
  }
  for (const unsigned char action : {0x78, 0x78, 0x7b}) peers.act(action);
}

// Adds what two peers of a run tell each other, in each of these modes.
void record_run(Peers& peers, const std::vector<char>& modes, std::vector<std::string>& found) {
  peers.network.links().set_filter([&](std::size_t from, std::size_t to, Message& message) {
    if (from + to != 1) return true;
    const std::string record = write_record(from == 0 ? 0xb8 : 0x38, to_packet(message));
    for (const char mode : modes) found.push_back(mode + record);
    return true;
  });
  peers.settle();
  for (const unsigned char action : {0x38, 0x39, 0x3a, 0x3b, 0x3c, 0x38, 0x26, 0x78, 0x7b})
    peers.act(action);
  peers.network.feed(0, [](Engine& engine) { engine.halt(); });
  peers.settle();
}

std::vector<std::string> frame_seeds() {
  std::vector<std::string> found;
  for (const Mode mode : {kReducing, kRotating, kPairing}) {
    Peers others(mode);
    record_run(others, {mode}, found);
  }
  Peers peers(kStarted);
  record_run(peers, {kStarting, kStarted}, found);

  const Packet hello = Handshake(peers.identity, {"peer1"}, "peer0").take_outgoing()[0];
  found.push_back(char{kHandshake} + write_record(0, hello));
  const Overhead overhead;
  Status status = StatusReporter(overhead).status(peers.network.engine(0));
  set_topology(status, peers.network.topology());
  found.push_back(char{kStatus} + write_record(0, write_statuses({status, status})));
  const std::string frame = seal({0, hello.header.SerializeAsString(), ""}, 0);
  found.push_back(std::string{kRaw, 5, static_cast<char>(frame.size()), 0} + frame);
  return found;
}

}  // namespace

FuzzTarget fuzz_frames() { return {frame_seeds, run_frame}; }

}  // namespace rumor::test
