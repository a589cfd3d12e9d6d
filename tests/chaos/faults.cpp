#include "tests/chaos/faults.h"

#include <algorithm>
#include <cmath>
#include <iostream>

#include "core/util/text.h"
#include "runtime/grpc/wire.h"

namespace rumor::test {
namespace {

// Sends a message through the real frames. Returns nothing if the reader refuses them.
std::optional<Message> over_the_wire(const Message& message, const EngineContext& context,
                                     std::optional<std::uint64_t> flipped_bit) {
  FrameWriter writer;
  writer.push(to_packet(message));
  FrameReader reader;
  reader.allow(payload_limits(context));
  try {
    while (true) {
      const Bytes frame = join_pieces(writer.next());
      if (flipped_bit) {
        frame.as()[*flipped_bit / 8 % frame.size()] ^= std::byte{1} << (*flipped_bit % 8);
      }
      Payload pieces;
      for (PieceReader rest({&frame, 1}); rest.left() > 0;) pieces.push_back(rest.share(37));
      if (auto packet = reader.read(pieces)) return to_message(std::move(*packet));
    }
  } catch (const BadFrame&) {
    return std::nullopt;
  }
}

}  // namespace

Faults::Faults(World& world, bool trace)
    : world_(world),
      network_(world.network()),
      random_(world.random()),
      trace_(trace),
      moments_between_(2 + random_.below(30)),
      tampers_(random_.below(5) == 0) {
  network_.links().set_filter(
      [this](std::size_t from, std::size_t to, Message& it) { return filter(from, to, it); });
}

void Faults::advance() {
  while (!undoings_.empty() && undoings_.begin()->first <= network_.now()) {
    undoings_.extract(undoings_.begin()).mapped()();
  }
  // A peer that could not join is started again, as a supervisor would.
  for (std::size_t host = 0; host < world_.hosts(); ++host) {
    if (!network_.is_running(host) || !world_.node(host).membership().has_left()) continue;
    const bool retry = !world_.has_weights(host) && host < network_.topology().names.size();
    note(cat("exit ", host));
    network_.kill(host);
    if (retry || (!ceased_ && random_.below(2) == 0)) later([this, host] { world_.restart(host); });
  }
  if (!ceased_ && random_.below(moments_between_) == 0) inject_fault();
}

void Faults::delay_start(std::size_t host) {
  note(cat("delay the start of ", host));
  network_.kill(host);
  later([this, host] { world_.restart(host); });
}

void Faults::reset_early_link() {
  const std::vector<std::size_t> living = world_.living();
  if (living.empty()) return;
  const std::size_t host = living[random_.below(living.size())];
  const auto& links = world_.node(host).membership().links();
  if (links.empty()) return;
  ++count_;
  note(cat("reset the link ", host, "-", *links.begin()));
  network_.links().reset(host, *links.begin());
}

void Faults::cease() {
  ceased_ = true;
  frames_to_corrupt_ = rounds_to_tamper_ = 0;
  while (!undoings_.empty()) undoings_.extract(undoings_.begin()).mapped()();
}

void Faults::inject_fault() {
  const std::vector<std::size_t> living = world_.living();
  const std::size_t host = living[random_.below(living.size())];
  const std::size_t lot = random_.below(12);
  ++count_;
  if (lot < 5) {
    remove(host);
  } else if (lot < 6) {
    freeze(host);
  } else if (lot < 7) {
    const auto& links = world_.node(host).membership().links();
    if (!links.empty() && *links.begin() < world_.hosts()) cut({{host, *links.begin()}});
  } else if (lot < 9) {
    std::vector<Edge> edges;
    const std::uint64_t sides = lot == 7 ? random_.next() : std::uint64_t{1} << (host % 64);
    for (std::size_t a = 0; a < world_.hosts(); ++a) {
      for (std::size_t b = 0; b < a; ++b) {
        if (((sides >> (a % 64) ^ sides >> (b % 64)) & 1) != 0) edges.emplace_back(a, b);
      }
    }
    cut(edges);
  } else if (lot < 10) {
    if (!world_.has_weights(host) || host >= network_.topology().names.size() ||
        network_.topology().is_dial_only(host))
      return;
    note(cat("newcomer ", world_.hosts(), " at ", host));
    world_.add_newcomer(host, random_.below(3) == 0);
  } else if (lot == 11 && tampers_) {
    world_.allow_violations();
    ++rounds_to_tamper_;
  } else {
    ++frames_to_corrupt_;
  }
}

void Faults::remove(std::size_t host) {
  const auto anchors = [&](std::size_t other) {
    return other != host && other < network_.topology().names.size() && world_.has_weights(other) &&
           !network_.topology().is_dial_only(other) && !world_.is_finishing(other);
  };
  if (std::ranges::none_of(world_.living(), anchors)) return;
  const std::size_t how = random_.below(6);
  note(cat("remove ", host, " in way ", how));
  if (how == 0 && world_.is_idle(host)) return world_.begin(host, FinishRequest{});
  if (how == 1 && !network_.links().host(host).frozen) {
    return network_.feed(host, [](Engine& it) {
      it.fail(std::make_exception_ptr(InjectedFailure()), "it failed.");
    });
  }
  network_.kill(host, how == 2);
  if (random_.below(4) > 0) later([this, host] { world_.restart(host); });
}

void Faults::freeze(std::size_t host) {
  note(cat("freeze ", host));
  network_.set_frozen(host, true);
  later([this, host] { network_.set_frozen(host, false); });
}

void Faults::cut(const std::vector<Edge>& edges) {
  if (edges.empty()) return;
  note(cat("cut ", edges.size(), " edges, such as ", edges[0].first, "-", edges[0].second));
  for (const auto& [a, b] : edges) network_.links().set_cut(a, b, true);
  later([this, edges] {
    for (const auto& [a, b] : edges) network_.links().set_cut(a, b, false);
  });
}

bool Faults::filter(std::size_t from, std::size_t to, Message& message) {
  auto* publication = std::get_if<Publication>(&message);
  if (rounds_to_tamper_ > 0 && publication != nullptr && !publication->payload.empty()) {
    --rounds_to_tamper_;
    note(cat("tamper with ", from, " to ", to));
    tamper(*publication);
  }
  const double seconds = random_.uniform();
  if (publication != nullptr) publication->seconds = seconds;
  const bool corrupt = frames_to_corrupt_ > 0 && random_.below(8) == 0;
  if (!corrupt && random_.below(16) > 0) return true;
  std::optional<Message> arrived = over_the_wire(
      message, network_.context(), corrupt ? std::optional(random_.next()) : std::nullopt);
  if (arrived.has_value() == corrupt) throw Broken("a frame was not judged by its checksum");
  if (corrupt) {
    --frames_to_corrupt_;
    note(cat("corrupt ", from, " to ", to));
    return false;
  }
  message = std::move(*arrived);
  // The reader has timed it by a real clock, and a seed must replay.
  if (auto* it = std::get_if<Publication>(&message)) it->seconds = seconds;
  return true;
}

// Such faults pass the checksum: they are those of a peer with a bug, or with bad memory.
void Faults::tamper(Publication& publication) {
  const std::size_t how = random_.below(4);
  if (how == 0)
    publication.payload[0] = publication.payload[0].slice(0, publication.payload[0].size() - 1);
  if (how == 1) publication.checksum ^= 1;
  if (how < 2) return;
  const Bytes flat = zeroed_floats(network_.layout().flat_size());
  flat.as<float>()[0] = how == 2 ? NAN : 0.5F;
  publication.kind = Publication::Kind::kSnapshot;
  publication.payload = {flat};
}

void Faults::later(std::function<void()> undo) {
  const double longest = (random_.below(2) == 0 ? 0.3 : 2.5) * World::kTimeout;
  undoings_.emplace(network_.now() + longest * random_.uniform(), std::move(undo));
}

void Faults::note(const std::string& what) {
  if (trace_) std::cerr << cat("at ", network_.now(), ": ", what, "\n");
}

}  // namespace rumor::test
