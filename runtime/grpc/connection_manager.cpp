#include "runtime/grpc/connection_manager.h"

#include <algorithm>
#include <thread>

#include "core/util/invariant.h"

namespace rumor {
namespace {

constexpr Seconds kLongestTick{0.025};
constexpr std::size_t kMaxStrangers = 64;

}  // namespace

ConnectionManager::ConnectionManager(LinkSettings settings, const std::optional<Address>& listen,
                                     std::size_t callers, Overhead& overhead, LinkOwner& owner)
    : settings_(std::move(settings)),
      most_unproven_(callers + kMaxStrangers),
      overhead_(overhead),
      owner_(owner),
      recovery_(
          links_, settings_, overhead_, owner_,
          [this](const std::string& name) {
            return open(name, owner_.address_of(name), StreamPurpose::kResume);
          },
          most_unproven_),
      loop_([this](const std::string& error) { owner_.on_error(error); }) {
  if (settings_.relay)
    relay_.emplace(*settings_.relay, settings_.identity.token, settings_.for_streams());
  if (listen) {
    listen_on(*listen);
  } else if (relay_ && !settings_.name_at_relay.empty()) {
    listen_on(port_for_relay_.emplace().address());
    relay_->listen(settings_.name_at_relay, port_for_relay_->address());
  }
  loop_.post([this] { tick(); });
}

ConnectionManager::~ConnectionManager() {
  std::promise<void> emptied;
  const std::future<void> empty = emptied.get_future();
  loop_.post([this, &emptied] {
    stopping_ = true;
    links_.clear();
    recovery_.cancel_all();
    if (open_streams_ == 0) return std::promise(std::move(emptied)).set_value();
    emptied_ = std::move(emptied);
  });
  empty.wait();
  listener_.reset();
}

LinkId ConnectionManager::dial(const std::string& name, const Address& address) {
  const LinkId id = ++last_id_;
  loop_.post([this, id, name, address] {
    if (stopping_) return;
    if (StreamHandle stream = open(name, address, StreamPurpose::kOpen)) {
      add(id, std::move(stream), name);
    } else {
      owner_.on_end(id, name, {LinkEnd::Kind::kLost, "it has no address, and there is no relay"});
    }
  });
  return id;
}

void ConnectionManager::send(LinkId link, Packet packet) {
  with_link(link, [packet = std::move(packet)](Link& it) mutable { it.send(std::move(packet)); });
}

void ConnectionManager::send_last(LinkId link, Packet packet) {
  Packet leave;
  leave.header.mutable_leave();
  send(link, std::move(packet));
  send(link, std::move(leave));
}

void ConnectionManager::abort(LinkId link, const std::string& reason) {
  with_link(link, [reason](Link& it) { it.abort(reason, false); });
}

void ConnectionManager::cancel(LinkId link) {
  with_link(link, [](Link& it) { it.cancel(); });
}

std::optional<double> ConnectionManager::round_trip(LinkId link) const {
  RUMOR_ASSERT(loop_.is_current());
  const auto found = links_.find(link);
  return found == links_.end() ? std::nullopt : found->second.round_trip();
}

void ConnectionManager::wait_until_parted(std::optional<Seconds> patience,
                                          const std::function<bool()>& done,
                                          const std::function<bool()>& interrupted) {
  const auto start = std::chrono::steady_clock::now();
  while (!done() || is_parting()) {
    const Seconds waited = std::chrono::steady_clock::now() - start;
    if (patience && waited >= *patience) return;
    if (waited >= kPollInterval && interrupted && interrupted()) return;
    std::this_thread::sleep_for(std::clamp(waited / 4, Seconds(0.0005), kPollInterval));
  }
}

void ConnectionManager::listen_on(const Address& address) {
  listener_.emplace(loop_, address, settings_.for_streams(),
                    std::bind_front(&ConnectionManager::accept, this));
}

// The handle is empty if there is no way to that peer.
StreamHandle ConnectionManager::open(const std::string& name, const Address& address,
                                     StreamPurpose purpose) {
  if (!address.empty()) return start(rumor::dial(loop_, address, purpose, settings_.for_streams()));
  return relay_ ? start(relay_->dial(loop_, name, purpose)) : StreamHandle();
}

StreamHandle ConnectionManager::start(std::shared_ptr<Stream> stream) {
  ++open_streams_;
  return {std::move(stream), [this] { after_close(); }};
}

void ConnectionManager::add(LinkId id, StreamHandle stream,
                            const std::optional<std::string>& dialed) {
  links_.try_emplace(id, id, std::move(stream), owner_.hello(), dialed, settings_, overhead_,
                     owner_, recovery_);
}

// A handle that nobody takes cancels its stream.
void ConnectionManager::accept(std::shared_ptr<Stream> stream, StreamPurpose purpose) {
  StreamHandle handle = start(std::move(stream));
  if (stopping_) return;
  if (purpose == StreamPurpose::kResume) return recovery_.accept(std::move(handle));
  const std::size_t unproven = std::ranges::count_if(
      links_, [](const auto& it) { return !it.second.dialed() && !it.second.is_proven(); });
  if (unproven < most_unproven_) add(++last_id_, std::move(handle), std::nullopt);
}

void ConnectionManager::after_close() {
  --open_streams_;
  if (!stopping_) return maintain_links({});
  if (emptied_ && open_streams_ == 0) std::exchange(emptied_, std::nullopt)->set_value();
}

void ConnectionManager::maintain_links(Seconds elapsed) {
  recovery_.tick(elapsed);
  std::erase_if(links_, [](const auto& it) { return it.second.is_over(); });
}

void ConnectionManager::with_link(LinkId id, std::function<void(Link&)> action) {
  loop_.post([this, id, action = std::move(action)] {
    if (const auto link = links_.find(id); link != links_.end()) action(link->second);
  });
}

void ConnectionManager::tick() {
  RUMOR_ASSERT(loop_.is_current());
  if (stopping_) return;
  loop_.after(std::min(settings_.failure_timeout / 40, kLongestTick), [this] { tick(); });

  // Cap the elapsed time. If this process was suspended, that must not count as the neighbours'
  // silence.
  const auto now = std::chrono::steady_clock::now();
  const Seconds elapsed =
      std::min<Seconds>(now - last_tick_, settings_.failure_timeout / 10 + kLongestTick);
  last_tick_ = now;
  for (auto& [id, link] : links_) link.tick(elapsed);
  maintain_links(elapsed);
  owner_.on_tick(elapsed);
}

bool ConnectionManager::is_parting() {
  const auto answer = std::make_shared<std::promise<bool>>();
  std::future<bool> parting = answer->get_future();
  loop_.post([this, answer] {
    answer->set_value(
        std::ranges::any_of(links_, [](const auto& it) { return it.second.is_parting(); }));
  });
  return parting.get();
}

}  // namespace rumor
