#include "runtime/session.h"

#include <unistd.h>

#include <utility>

#include "core/text.h"
#include "runtime/mesh.h"
#include "runtime/rendezvous.h"
#include "runtime/wire.h"

namespace rumor {
namespace {

using Clock = std::chrono::steady_clock;

// Lets go of a lock for one scope.
class Unlocked {
 public:
  explicit Unlocked(std::unique_lock<std::mutex>& lock) : lock_(lock) { lock_.unlock(); }
  ~Unlocked() { lock_.lock(); }
  Unlocked(const Unlocked&) = delete;
  Unlocked& operator=(const Unlocked&) = delete;

 private:
  std::unique_lock<std::mutex>& lock_;
};

}  // namespace

// Marks this thread as the one in a call. Make and end it with the lock held.
class Peer::Session::Turn {
 public:
  explicit Turn(Session& session) : session_(session) {
    if (session.caller_) {
      throw InvalidArgument("this peer is already in a call. Make one call at a time.");
    }
    session.caller_ = std::this_thread::get_id();
  }
  ~Turn() {
    session_.caller_.reset();
    session_.changed_.notify_all();
  }
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;

 private:
  Session& session_;
};

Peer::Session::Session(const std::vector<TensorView>& tensors, const Options& options)
    : rules_(options),
      interrupted_(options.interrupted),
      schedule_(Layout(tensors), rules_.codec, rules_.interval),
      placement_(meet(discover(options), rules_, interrupted_)),
      log_(placement_.name()),
      process_(getpid()),
      threads_(kernel_threads(rules_)),
      engine_(placement_.rank, placement_.topology, rules_, schedule_, threads_, tensors, log_) {
  if (placement_.rank == 0) {
    for (const std::string& notice : placement_.topology.notices) log_.info(notice);
  }
  Lock lock(mutex_);
  const Turn turn(*this);
  connect();
  drive(lock, std::nullopt);
  started_ = true;
}

Peer::Session::~Session() = default;

void Peer::Session::connect() {
  connected_ = placement_.topology.names.size() == 1;
  if (connected_) return;
  Mesh::Events events;
  events.on_connected = [this] {
    const Lock lock(mutex_);
    connected_ = true;
    changed_.notify_all();
  };
  events.on_packet = [this](Rank from, Packet packet) {
    on_message(from, to_message(std::move(packet)));
  };
  events.on_failure = [this](const std::string& reason) {
    const Lock lock(mutex_);
    fail(std::make_exception_ptr(PeerFailure(reason)), reason);
  };
  LinkSettings settings{Identity(placement_, rules_, layout()), payload_limits(schedule_),
                        Seconds(rules_.failure_timeout)};
  mesh_ = std::make_unique<Mesh>(placement_, std::move(settings), Seconds(rules_.start_timeout),
                                 overhead_, log_, std::move(events));
}

Stats Peer::Session::stats() const {
  const Lock lock(mutex_);
  Stats stats = engine_.stats();
  stats.bytes_sent += overhead_.sent;
  stats.bytes_received += overhead_.received;
  stats.seconds_waiting = waited_.count();
  return stats;
}

Outcome Peer::Session::call(std::optional<Call> call) {
  if (is_forked()) throw InvalidArgument("a peer cannot be used in a forked process.");
  Lock lock(mutex_);
  const Turn turn(*this);
  drive(lock, std::move(call));
  return engine_.node().take_outcome();
}

void Peer::Session::rebind(const std::vector<TensorView>& tensors) {
  layout().check_same(tensors);
  const Lock lock(mutex_);
  const Turn turn(*this);
  engine_.bind(tensors);
}

void Peer::Session::use_stream(void* stream) {
  const Lock lock(mutex_);
  const Turn turn(*this);
  engine_.use_stream(stream);
}

void Peer::Session::end(const std::optional<std::string>& reason) {
  if (is_forked()) return;
  Lock lock(mutex_);
  const auto closed = std::make_exception_ptr(InvalidArgument("this peer is closed."));
  const bool leaves = !failure_ && !reason && !caller_;
  if (leaves) {
    engine_.node().leave();
    flush();
    failure_ = closed;
  } else {
    fail(closed, cat("peer ", quote(placement_.name()),
                     " stopped: ", reason.value_or("it was closed during a call.")));
  }
  // From inside `interrupted`, as in a signal handler. The call that waits will disconnect.
  if (caller_ == std::this_thread::get_id()) return;
  changed_.wait(lock, [this] { return !caller_; });
  const Turn turn(*this);
  disconnect(lock, leaves ? std::nullopt : std::optional(kLinger));
}

bool Peer::Session::is_forked() const { return getpid() != process_; }

void Peer::Session::on_message(Rank from, Message message) {
  const Lock lock(mutex_);
  if (failure_) return;
  try {
    engine_.receive(from, std::move(message));
    flush();
    changed_.notify_all();
  } catch (const Violation& violation) {
    fail_with(violation);
  }
}

// Runs a call to its end. Whatever goes wrong in it ends this peer, and the neighbours hear why.
void Peer::Session::drive(Lock& lock, std::optional<Call> call) {
  Seconds patience = started_ ? kLinger : kLingerAtStart;
  try {
    if (call && !failure_) engine_.begin(std::move(*call));
    run_to_idle(lock);
  } catch (const Violation& violation) {
    fail_with(violation);
  } catch (const Interrupted&) {
    fail(std::current_exception(), cat("peer ", quote(placement_.name()), " was interrupted."));
    patience = kLinger;
  } catch (const std::exception& error) {
    fail(std::current_exception(),
         cat("peer ", quote(placement_.name()), " failed: ", error.what()));
  }
  if (!failure_) return;
  disconnect(lock, patience);
  std::rethrow_exception(failure_);
}

void Peer::Session::run_to_idle(Lock& lock) {
  while (!failure_ && !connected_) wait(lock);
  while (!failure_) {
    flush();
    if (!engine_.node().busy()) return;
    std::optional<Task> task = engine_.node().next_task();
    if (!task) {
      wait(lock);
      continue;
    }
    Engine::Performed performed;
    {
      const Unlocked unlocked(lock);
      performed = engine_.perform(*task);
      task.reset();
    }
    if (!failure_) engine_.finish(std::move(performed));
  }
}

void Peer::Session::wait(Lock& lock) {
  const auto start = Clock::now();
  changed_.wait_for(lock, kPollInterval);
  const auto now = Clock::now();
  if (started_) waited_ += now - start;
  if (!interrupted_ || now - last_poll_ < kPollInterval) return;
  last_poll_ = now;
  const Unlocked unlocked(lock);
  if (interrupted_()) throw Interrupted("interrupted.");
}

// Posting with the lock held keeps messages from the two threads in order.
void Peer::Session::flush() {
  std::vector<std::pair<Rank, Packet>> packets;
  for (const Envelope& envelope : engine_.take_outbox()) {
    packets.emplace_back(envelope.to, to_packet(envelope.message));
  }
  if (mesh_) mesh_->send(std::move(packets));
}

void Peer::Session::fail(std::exception_ptr failure, const std::string& news) {
  if (failure_) return;
  failure_ = std::move(failure);
  if (mesh_) mesh_->abort(news);
  changed_.notify_all();
}

void Peer::Session::fail_with(const Violation& violation) {
  const std::string reason = describe(violation, placement_.topology);
  fail(std::make_exception_ptr(PeerFailure(reason)), reason);
}

void Peer::Session::disconnect(Lock& lock, std::optional<Seconds> patience) {
  std::unique_ptr<Mesh> mesh = std::move(mesh_);
  if (!mesh) return;
  const Unlocked unlocked(lock);
  mesh->wait_until_parted(patience, interrupted_);
  mesh.reset();
}

}  // namespace rumor
