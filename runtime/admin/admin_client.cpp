#include "runtime/admin/admin_client.h"

#include <rumor/error.h>

#include <condition_variable>
#include <map>
#include <mutex>

#include "runtime/admin/status.h"
#include "runtime/grpc/connection_manager.h"
#include "runtime/grpc/wire.h"

namespace rumor {
namespace {

// Each holds a socket.
constexpr std::size_t kMaxCallsAtOnce = 256;

class Inquiry : private ConnectionManager::Owner {
 public:
  Inquiry(const std::vector<Contact>& peers, const AdminRequest& request,
          const Credentials& credentials, Seconds timeout)
      : peers_(peers), request_(request), answers_(peers.size()) {
    const std::scoped_lock lock(mutex_);
    manager_.emplace(LinkSettings{{credentials.token}, credentials.tls, kListLimits, timeout},
                     std::nullopt, 0, overhead_, static_cast<ConnectionManager::Owner&>(*this));
    dial_more();
  }

  std::vector<Answer> wait(const std::function<bool()>& interrupted) {
    std::unique_lock lock(mutex_);
    while (!changed_.wait_for(lock, kPollInterval, [this] { return calls_.empty(); })) {
      lock.unlock();
      if (interrupted && interrupted()) throw Interrupted("interrupted.");
      lock.lock();
    }
    return answers_;
  }

 private:
  Hello hello() override { return {}; }
  std::optional<std::string> objection(LinkId /*link*/, const Hello& /*hello*/) override {
    return std::nullopt;
  }
  void on_tick(Seconds /*elapsed*/) override {}

  void on_open(LinkId link, const Hello& /*hello*/) override {
    Packet packet;
    packet.header.mutable_request()->set_stop(request_.stop);
    packet.header.mutable_request()->set_topology(request_.topology);
    packet.header.mutable_request()->set_asker(request_.asker);
    const std::scoped_lock lock(mutex_);
    manager_->send(link, std::move(packet));
  }

  void on_packet(LinkId link, Packet packet, bool /*admin_client*/) override {
    settle(link, {read_status(packet)});
  }

  void on_end(LinkId link, const std::string& /*name*/, const LinkEnd& end) override {
    settle(link, {std::nullopt, end.text, end.kind == LinkEnd::Kind::kRefused});
  }

  void on_error(const std::string& error) override {
    const std::scoped_lock lock(mutex_);
    for (Answer& answer : answers_) {
      if (!answer.status) answer.error = error;
    }
    calls_.clear();
  }

  void settle(LinkId link, Answer answer) {
    const std::scoped_lock lock(mutex_);
    const auto call = calls_.extract(link);
    if (!call) return;
    answers_[call.mapped()] = std::move(answer);
    manager_->cancel(link);
    dial_more();
    changed_.notify_all();
  }

  void dial_more() {
    for (; dialed_ < peers_.size() && calls_.size() < kMaxCallsAtOnce; ++dialed_) {
      calls_[manager_->dial(peers_[dialed_].name, peers_[dialed_].address)] = dialed_;
    }
  }

  const std::vector<Contact>& peers_;
  const AdminRequest request_;
  Overhead overhead_;
  std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Answer> answers_;
  std::map<LinkId, std::size_t> calls_;
  std::size_t dialed_ = 0;
  std::optional<ConnectionManager> manager_;
};

}  // namespace

std::vector<Answer> ask(const std::vector<Contact>& peers, const AdminRequest& request,
                        const Credentials& credentials, Seconds timeout,
                        const std::function<bool()>& interrupted) {
  return Inquiry(peers, request, credentials, timeout).wait(interrupted);
}

}  // namespace rumor
