#include "runtime/mesh.h"

#include <algorithm>

#include "core/invariant.h"
#include "core/text.h"

namespace rumor {
namespace {

constexpr Seconds kStartTick{0.02};
constexpr Seconds kLongestRedial{1};
constexpr Seconds kReportInterval{10};
// How long a neighbour has to connect after someone in its name was refused.
constexpr Seconds kRefusalGrace{5};
constexpr std::size_t kMaxStrangers = 64;

}  // namespace

Mesh::Mesh(const Placement& placement, LinkSettings settings, Seconds start_timeout,
           Overhead& overhead, Log log, Events events)
    : placement_(placement),
      settings_(std::move(settings)),
      start_timeout_(start_timeout),
      log_(std::move(log)),
      events_(std::move(events)),
      overhead_(overhead),
      next_report_(kReportInterval),
      loop_([this](const std::string& error) {
        fail(cat("peer ", quote(placement_.name()), " failed: ", error));
      }) {
  for (const Rank rank : placement.topology.graph.neighbours(placement.rank)) {
    neighbours_.push_back({rank});
  }
  if (placement.listen) {
    listener_.emplace(loop_, *placement.listen,
                      [this](const std::shared_ptr<Stream>& stream) { accept(stream); });
  }
  loop_.post([this] { tick(); });
}

Mesh::~Mesh() {
  loop_.post([this] {
    stopping_ = true;
    for (Link& link : links_) link.cancel();
    publish_state();
  });
  {
    std::unique_lock lock(mutex_);
    changed_.wait(lock, [this] { return stopped_; });
  }
  listener_.reset();
}

void Mesh::send(std::vector<std::pair<Rank, Packet>> packets) {
  if (packets.empty()) return;
  loop_.post([this, packets = std::move(packets)]() mutable {
    for (auto& [to, packet] : packets) {
      leaving_ = leaving_ || packet.header.has_leave();
      const auto neighbour = std::ranges::find(neighbours_, to, &Neighbour::rank);
      if (neighbour->state == Neighbour::State::kLinked) neighbour->link->send(std::move(packet));
    }
  });
}

void Mesh::abort(const std::string& reason) {
  loop_.post([this, reason] { spread_abort(reason); });
}

void Mesh::wait_until_parted(std::optional<Seconds> patience,
                             const std::function<bool()>& interrupted) {
  for (Seconds waited{0}; !patience || waited < *patience; waited += kPollInterval) {
    if (std::unique_lock lock(mutex_);
        changed_.wait_for(lock, kPollInterval, [this] { return parted_; })) {
      return;
    }
    if (interrupted && interrupted()) return;
  }
}

// A program may close its peer and start another at the same address. A neighbour that is quicker
// at that must wait for our next peer, and not be refused by this one.
bool Mesh::is_too_early(const Link& link) {
  const Neighbour* neighbour = find(link);
  return leaving_ || (neighbour != nullptr && neighbour->state == Neighbour::State::kEnded);
}

void Mesh::on_open(Link& link) {
  Neighbour* neighbour = find(link);
  if (neighbour == nullptr || neighbour->state != Neighbour::State::kAwaited ||
      (neighbour->link != nullptr && neighbour->link != &link)) {
    return link.abort(cat("peer ", quote(placement_.name()), " expects no new link from ",
                          quote(link.remote()), ". Does a peer of that name run already?"));
  }
  log_.debug(cat("linked to ", who(*neighbour)));
  neighbour->link = &link;
  neighbour->state = Neighbour::State::kLinked;
  if (abort_reason_) {
    link.abort(*abort_reason_);
    neighbour->state = Neighbour::State::kEnded;
  } else if (is_connected()) {
    events_.on_connected();
  }
}

void Mesh::on_packet(Link& link, Packet packet) {
  if (!leaving_) events_.on_packet(find(link)->rank, std::move(packet));
}

void Mesh::on_end(Link& link, const LinkEnd& end) {
  Neighbour* neighbour = find(link);
  if (neighbour != nullptr && neighbour->state == Neighbour::State::kAwaited) {
    return on_failed_attempt(*neighbour, link, end);
  }
  if (neighbour == nullptr || neighbour->link != &link) {
    if (end.kind == LinkEnd::Kind::kRefused) log_.warn(cat("refused a link: ", end.text));
    return;
  }
  neighbour->state = Neighbour::State::kEnded;
  if (end.kind == LinkEnd::Kind::kLeft) {
    log_.debug(cat(who(*neighbour), " has finished"));
  } else if (end.kind == LinkEnd::Kind::kAborted) {
    fail(end.text);
  } else {
    fail(cat("lost ", who(*neighbour), ", a neighbour of ", quote(placement_.name()), ": ",
             end.text, "."));
  }
}

void Mesh::on_failed_attempt(Neighbour& neighbour, Link& link, const LinkEnd& end) {
  if (end.kind == LinkEnd::Kind::kLost) {
    neighbour.last_error = end.text;
  } else if (link.dialed() || end.member) {
    neighbour.state = Neighbour::State::kEnded;
    if (neighbour.link == nullptr) neighbour.link = &link;
    fail(end.text);
  } else if (end.kind == LinkEnd::Kind::kRefused && !neighbour.refusal) {
    // Most likely the neighbour itself, set up wrongly. But a stranger must not end the run while
    // the true neighbour is on its way.
    neighbour.refusal = end.text;
    neighbour.refusal_deadline = age_ + kRefusalGrace;
  }
}

void Mesh::on_closed(Link& link) {
  for (Neighbour& neighbour : neighbours_) {
    if (neighbour.link != &link) continue;
    neighbour.link = nullptr;
    neighbour.next_dial = age_ + std::min(age_ / 10, kLongestRedial);
  }
  links_.remove_if([&](const Link& other) { return &other == &link; });
  publish_state();
}

void Mesh::accept(const std::shared_ptr<Stream>& stream) {
  Link& link = links_.emplace_back(stream, std::nullopt, settings_, overhead_,
                                   static_cast<Link::Owner&>(*this));
  if (stopping_ || links_.size() > neighbours_.size() + kMaxStrangers) link.cancel();
}

void Mesh::tick() {
  RUMOR_ASSERT(loop_.is_current());
  if (stopping_) return;
  const Seconds steady_tick = std::min(settings_.failure_timeout / 40, Seconds(1));
  loop_.after(is_connected() ? steady_tick : std::min(steady_tick, kStartTick), [this] { tick(); });

  // Time in which this process did not run is not the neighbours' silence.
  const auto now = std::chrono::steady_clock::now();
  const Seconds elapsed = std::min<Seconds>(now - last_tick_, 4 * steady_tick + kStartTick);
  last_tick_ = now;
  age_ += elapsed;

  for (Link& link : links_) link.tick(elapsed);
  const bool report = age_ >= next_report_;
  if (report) next_report_ += kReportInterval;
  for (Neighbour& neighbour : neighbours_) {
    if (neighbour.state == Neighbour::State::kAwaited) await(neighbour, report);
  }
}

void Mesh::await(Neighbour& neighbour, bool report) {
  const Topology& topology = placement_.topology;
  if (neighbour.refusal && age_ >= neighbour.refusal_deadline) {
    neighbour.state = Neighbour::State::kEnded;
    fail(*neighbour.refusal);
    return publish_state();
  }
  if (age_ >= start_timeout_) {
    fail(cat("peer ", quote(placement_.name()), " waited ", start_timeout_.count(), " s for ",
             who(neighbour), ": ", neighbour.last_error,
             ". If it has failed, its own output says why. If it is slow to start, raise "
             "start_timeout."));
  } else if (report && !abort_reason_) {
    log_.info(cat("waiting for ", who(neighbour), ": ", neighbour.last_error));
  }
  if (neighbour.rank < placement_.rank && neighbour.link == nullptr &&
      age_ >= neighbour.next_dial) {
    neighbour.link = &links_.emplace_back(dial(loop_, topology.addresses[neighbour.rank]),
                                          topology.names[neighbour.rank], settings_, overhead_,
                                          static_cast<Link::Owner&>(*this));
  }
}

void Mesh::fail(const std::string& reason) {
  if (abort_reason_ || leaving_) return;
  spread_abort(reason);
  events_.on_failure(reason);
}

void Mesh::spread_abort(const std::string& reason) {
  if (abort_reason_) return;
  abort_reason_ = reason;
  for (Neighbour& neighbour : neighbours_) {
    if (neighbour.state != Neighbour::State::kLinked) continue;
    neighbour.link->abort(reason);
    neighbour.state = Neighbour::State::kEnded;
  }
}

void Mesh::publish_state() {
  const std::scoped_lock lock(mutex_);
  parted_ = std::ranges::all_of(neighbours_, [](const Neighbour& neighbour) {
    return neighbour.state == Neighbour::State::kEnded && neighbour.link == nullptr;
  });
  stopped_ = stopping_ && links_.empty();
  changed_.notify_all();
}

Mesh::Neighbour* Mesh::find(const Link& link) {
  const auto found = std::ranges::find_if(neighbours_, [&](const Neighbour& neighbour) {
    return placement_.topology.names[neighbour.rank] == link.remote();
  });
  return found == neighbours_.end() ? nullptr : &*found;
}

bool Mesh::is_connected() const {
  return std::ranges::count(neighbours_, Neighbour::State::kAwaited, &Neighbour::state) == 0;
}

std::string Mesh::who(const Neighbour& neighbour) const {
  const Topology& topology = placement_.topology;
  std::string name = cat("peer ", quote(topology.names[neighbour.rank]));
  // At a rendezvous, only the first peer's address is known.
  if (neighbour.rank >= topology.addresses.size()) return name;
  return cat(name, " (", topology.addresses[neighbour.rank].text(), ")");
}

}  // namespace rumor
