#include "runtime/grpc/request_reply.h"

#include <rumor/error.h>

#include "runtime/util/unlocked.h"

namespace rumor {

RequestReply::RequestReply(LinkSettings settings, Hello self, const std::optional<Address>& listen,
                           std::size_t callers, Handlers handlers)
    : self_(std::move(self)), handlers_(std::move(handlers)) {
  // The lock holds the handlers back until `manager_` is set.
  const std::scoped_lock lock(mutex_);
  manager_.emplace(std::move(settings), listen, callers, overhead_, static_cast<LinkOwner&>(*this));
}

void RequestReply::wait(const std::function<bool()>& done,
                        const std::function<bool()>& interrupted) {
  std::unique_lock lock(mutex_);
  while (!changed_.wait_for(lock, kPollInterval, [&] { return error_ || done(); })) {
    const Unlocked unlocked(lock);
    if (interrupted && interrupted()) throw Interrupted("interrupted.");
  }
  if (error_) throw Error(*error_);
}

std::optional<std::string> RequestReply::objection(LinkId /*link*/, const Hello& hello) {
  return locked([&] { return handlers_.objection(hello); });
}

void RequestReply::on_open(LinkId link, const Hello& hello, bool dialed) {
  handle([&] {
    open_[link] = dialed ? std::nullopt : std::optional(hello.name);
    if (dialed) manager_->send(link, handlers_.make_request(link));
  });
}

void RequestReply::on_packet(LinkId link, Packet packet, bool /*admin_client*/) {
  handle([&] {
    const std::optional<std::string> caller = open_.contains(link) ? open_[link] : "";
    if (caller) {
      if (auto answer = handlers_.on_request(link, *caller, packet))
        reply(link, std::move(*answer));
    } else if (!packet.header.has_leave()) {
      handlers_.on_reply(link, packet);
      manager_->cancel(link);
    }
  });
}

void RequestReply::on_end(LinkId link, const std::string& name, const LinkEnd& end) {
  handle([&] { handlers_.on_end(link, name, end); });
}

void RequestReply::on_tick(Seconds elapsed) {
  handle([&] { handlers_.on_tick(elapsed); });
}

void RequestReply::on_error(const std::string& error) {
  handle([&] { error_ = error; });
}

void RequestReply::handle(const std::function<void()>& action) {
  locked(action);
  changed_.notify_all();
}

}  // namespace rumor
