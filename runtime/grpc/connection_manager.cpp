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
      loop_([this](const std::string& error) { owner_.on_error(error); }) {
  if (listen) {
    listener_.emplace(loop_, *listen, settings_.tls,
                      [this](const std::shared_ptr<Stream>& stream) { accept(stream); });
  }
  loop_.post([this] { tick(); });
}

ConnectionManager::~ConnectionManager() {
  std::promise<void> emptied;
  const std::future<void> empty = emptied.get_future();
  loop_.post([this, &emptied] {
    stopping_ = true;
    if (links_.empty()) return std::promise(std::move(emptied)).set_value();
    emptied_ = std::move(emptied);
    for (auto& [id, link] : links_) link.cancel();
  });
  empty.wait();
  listener_.reset();
}

LinkId ConnectionManager::dial(const std::string& name, const Address& address) {
  const LinkId id = ++last_id_;
  loop_.post([this, id, name, address] {
    if (!stopping_) add(id, rumor::dial(loop_, address, settings_.tls), name);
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

Link& ConnectionManager::add(LinkId id, const std::shared_ptr<Stream>& stream,
                             const std::optional<std::string>& dialed) {
  const auto on_closed = [this, id] {
    links_.erase(id);
    if (emptied_ && links_.empty()) std::exchange(emptied_, std::nullopt)->set_value();
  };
  return links_
      .try_emplace(id, id, stream, stopping_ ? Hello() : owner_.hello(), dialed, settings_,
                   overhead_, owner_, on_closed)
      .first->second;
}

void ConnectionManager::accept(const std::shared_ptr<Stream>& stream) {
  const std::size_t unproven = std::ranges::count_if(
      links_, [](const auto& it) { return !it.second.dialed() && !it.second.is_proven(); });
  Link& link = add(++last_id_, stream, std::nullopt);
  if (stopping_ || unproven >= most_unproven_) link.cancel();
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
