#include "runtime/peer/session.h"

#include <unistd.h>

#include <fstream>
#include <utility>

#include "core/buffer/checksum.h"
#include "core/util/float_mode.h"
#include "core/util/text.h"
#include "runtime/admin/metrics.h"
#include "runtime/checkpoint/peer_state.h"
#include "runtime/group/group.h"
#include "runtime/grpc/grpc_transport.h"
#include "runtime/security/token.h"
#include "runtime/util/unlocked.h"

namespace rumor {
namespace {

constexpr Seconds kLongestWaitForReports{2};
constexpr Seconds kTimeBetweenTransferReports{5};
constexpr Seconds kDevicePollInterval{0.001};

auto now() { return std::chrono::steady_clock::now(); }

// The high bits identify this process, and the low bits are random. The process's start time is
// included because a container's first process has the same id at every restart.
std::uint64_t draw_instance() {
  constexpr std::size_t kStartTimeField = 20;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status);
  const auto fields = split(std::string_view(status).substr(status.rfind(')') + 1), ' ');
  const std::string process =
      cat(getpid(), " ", fields.size() > kStartTimeField ? fields[kStartTimeField] : "");
  return (checksum(std::as_bytes(std::span(process))) & kProcessBits) |
         std::stoull(random_secret().substr(0, 8), nullptr, 16) | 1;
}

Member record_of(const ClusterSpec& cluster) {
  const Topology& topology = cluster.topology;
  Member self = {.name = cluster.name,
                 .id = cluster.id(),
                 .instance = draw_instance(),
                 .dial_only = cluster.address.empty(),
                 .address = cluster.address};
  if (self.id >= topology.names.size()) self.contact = topology.id_of(topology.contact->name);
  return self;
}

std::vector<Layout> shares_of(const Options& options) {
  return options.binding->group ? options.binding->group->shares() : std::vector<Layout>();
}

std::exception_ptr closed() {
  return std::make_exception_ptr(InvalidArgument("this peer is closed."));
}

}  // namespace

// Marks this thread as the one that is in a call. Create and destroy it with the lock held.
class Peer::Session::CallGuard {
 public:
  explicit CallGuard(Session& session) : session_(session) {
    if (session.caller_) {
      throw InvalidArgument("this peer is already in a call. Make one call at a time.");
    }
    session.caller_ = std::this_thread::get_id();
  }
  ~CallGuard() {
    session_.caller_.reset();
    session_.changed_.notify_all();
  }
  CallGuard(const CallGuard&) = delete;
  CallGuard& operator=(const CallGuard&) = delete;

 private:
  Session& session_;
};

Peer::Session::Session(const std::vector<TensorView>& tensors, const Options& options,
                       const FindCluster& find_cluster)
    : options_(options),
      schedule_(Layout(tensors), options_.compression, options_.fixed_interval,
                shares_of(options_)),
      cluster_(find_cluster(options_)),
      log_(cluster_.name),
      process_(getpid()),
      threads_(kernel_threads(options_)),
      context_{cluster_.topology, options_, schedule_, threads_},
      names_(cluster_.topology.names),
      transport_(std::make_unique<GrpcTransport>(context_, mutex_, changed_)),
      engine_(context_, record_of(cluster_), tensors, *transport_, log_) {
  for (const auto& [option, count] :
       {std::pair("min_peers", options_.min_peers), {"start_peers", options_.start_peers}}) {
    if (count > std::ssize(names_) && !cluster_.join)
      throw InvalidArgument(
          cat(option, " is ", count, ", but the run has only ", names_.size(), "."));
  }
  if (cluster_.id() == 0) {
    for (const std::string& notice : cluster_.topology.notices) log_.info(notice);
  }
  if (cluster_.metrics) {
    metrics_ = std::make_unique<MetricsEndpoint>(*cluster_.metrics, [this] {
      const Lock lock(mutex_);
      return transport_->reporter().status(engine_);
    });
    log_.info(cat("serves metrics at http://", cluster_.metrics->text(), "/metrics"));
  }
  Lock lock(mutex_);
  const CallGuard guard(*this);
  transport_->connect(cluster_, engine_);
  drive(lock, std::nullopt);
  started_ = true;

  const MemberList& member_list = engine_.node().member_list();
  if (!member_list.self().contact) return;
  for (const Rank id : member_list.ids()) {
    if (id >= cluster_.topology.names.size() && id != member_list.self().id)
      names_.push_back(member_list.name(id));
  }
  names_.push_back(cluster_.name);
}

Peer::Session::~Session() = default;

Stats Peer::Session::stats() const {
  if (is_forked()) return stats_after_call_;
  const Lock lock(mutex_);
  return transport_->reporter().stats(engine_);
}

std::vector<std::string> Peer::Session::name_all(
    const std::function<std::vector<Rank>(const Node&)>& choose) const {
  const Lock lock = enter();
  std::vector<std::string> names;
  for (const Rank id : choose(engine_.node()))
    names.push_back(engine_.node().member_list().name(id));
  return names;
}

std::vector<std::string> Peer::Session::neighbours() const {
  return name_all([](const Node& node) { return node.protocol().neighbours(); });
}

std::vector<std::string> Peer::Session::members() const {
  return name_all([](const Node& node) { return node.member_list().present(); });
}

Outcome Peer::Session::call(Request call) {
  Lock lock = enter();
  const CallGuard guard(*this);
  end_last_step(lock);
  if (auto* step = std::get_if<StepRequest>(&call)) {
    step->seconds = transport_->reporter().timings().begin_step();
    advise_on_slow_links();
  }
  drive(lock, std::move(call));
  throw_if_ended();
  Outcome outcome = engine_.take_outcome();
  if (outcome.error) throw InvalidArgument(*outcome.error);
  return outcome;
}

void Peer::Session::halt() {
  const Lock lock = enter();
  engine_.halt();
  changed_.notify_all();
}

void Peer::Session::report_loss(double loss) {
  const Lock lock = enter();
  transport_->reporter().timings().loss = loss;
}

std::vector<std::byte> Peer::Session::save() {
  Lock lock = enter();
  const CallGuard guard(*this);
  end_last_step(lock);
  RestoreRequest node_state = engine_.node().state_to_save();
  const Unlocked unlocked(lock);
  return PeerState::read(engine_.executor(), std::move(node_state)).pack(context_);
}

void Peer::Session::restore(std::span<const std::byte> bytes) {
  const PeerState state = PeerState::unpack(context_, bytes);
  Lock lock = enter();
  const CallGuard guard(*this);
  end_last_step(lock);
  throw_if_ended();
  if (engine_.node().ignores_checkpoints()) {
    refuse_if_ahead_of_quorum(state.node_state.clock.progress);
    const Unlocked unlocked(lock);
    // Undo any change to the weights: the caller may have loaded the model's own checkpoint
    // already.
    const IeeeMode ieee;
    engine_.executor().backend().roll_back();
    return log_.info(
        "the run is under way, so this peer keeps the run's weights and not the checkpoint's");
  }
  {
    const Unlocked unlocked(lock);
    state.write(engine_.executor());
  }
  drive(lock, state.node_state);
}

// A quorum may have started without the one peer that has the latest checkpoint. Or that checkpoint
// may be of an earlier run, so only the user can say which weights should go on.
void Peer::Session::refuse_if_ahead_of_quorum(std::uint64_t saved) const {
  constexpr std::uint64_t kFewSteps = 100;
  const std::uint64_t reached = engine_.node().protocol().clock().progress;
  if (options_.start_peers == 0 || saved <= reached + kFewSteps) return;
  throw InvalidArgument(cat("the checkpoint is of step ", saved,
                            ", but the run has started without this peer, and is only at step ",
                            reached,
                            ". To go on from the checkpoint, stop the run, and start this peer "
                            "before the others. To give it up, remove it."));
}

void Peer::Session::use_executor(const std::function<void(Executor&)>& use) {
  Lock lock = enter();
  const CallGuard guard(*this);
  end_last_step(lock);
  use(engine_.executor());
}

void Peer::Session::use_samplers(const std::function<void(Samplers&)>& use) {
  const Lock lock = enter();
  engine_.use_samplers(use);
}

// A member that has no such sampler never reports, so the wait has a limit.
void Peer::Session::await_sampler_reports(const DataSet& data) {
  Lock lock = enter();
  changed_.wait_for(lock, kLongestWaitForReports,
                    [&] { return !engine_.node().samplers().awaits_reports(data); });
}

void Peer::Session::end(const std::optional<std::string>& reason) {
  std::unique_ptr<MetricsEndpoint> metrics;
  Lock lock(mutex_);
  metrics = std::move(metrics_);
  if (reason || caller_) {
    engine_.fail(closed(), cat("peer ", quote(cluster_.name),
                               " stopped: ", reason.value_or("it was closed during a call.")));
    changed_.notify_all();
  }
  // This is a call from inside `interrupted`, as from a signal handler. The outer call will
  // disconnect.
  if (caller_ == std::this_thread::get_id()) return;
  changed_.wait(lock, [this] { return !caller_; });
  const CallGuard guard(*this);
  end_last_step(lock);
  try {
    drive(lock, FinishRequest{});
  } catch (const std::exception& error) {
    log_.debug(cat("closed after a failure: ", error.what()));
  }
}

bool Peer::Session::is_forked() const { return getpid() != process_; }

bool Peer::Session::has_ended() const {
  if (is_forked()) return false;
  const Lock lock(mutex_);
  return engine_.node().membership().has_left();
}

// In a forked process, the mutex may stay locked for ever.
Peer::Session::Lock Peer::Session::enter() const {
  if (is_forked()) throw InvalidArgument("a peer cannot be used in a forked process.");
  return Lock(mutex_);
}

// Runs a request to its end. Any error in it ends this peer, and the neighbours are told why.
void Peer::Session::drive(Lock& lock, std::optional<Request> call) {
  const Node& node = engine_.node();
  Seconds patience = started_ ? kLinger : kLingerAtStart;
  const bool is_step = call && std::holds_alternative<StepRequest>(*call);
  try {
    if (call && !node.membership().has_left()) engine_.begin(std::move(*call));
    run_to_idle(lock, is_step);
  } catch (const Interrupted&) {
    engine_.fail(std::current_exception(), cat("peer ", quote(cluster_.name), " was interrupted."));
    patience = kLinger;
  } catch (const std::exception& error) {
    fail(error);
  }
  stats_after_call_ = transport_->reporter().stats(engine_);
  if (!node.membership().has_left()) return;
  // If this peer has finished, or has stopped with the others, its neighbours need its last round.
  // So it waits as long as they live.
  const bool orderly = started_ && (!node.failure() || node.last_round());
  transport_->disconnect(lock, orderly ? std::nullopt : std::optional(patience));
  if (node.failure()) std::rethrow_exception(node.failure());
}

// Once its task has finished, the step may still have other tasks, such as serving a joiner. An
// error waits for the next request, so that the state of a peer that has ended can still be saved.
void Peer::Session::end_last_step(Lock& lock) {
  if (!std::exchange(has_unfinished_step_, false)) return;
  tasks_.join(lock);
  try {
    run_to_idle(lock, false);
  } catch (const std::exception& error) {
    fail(error);
  }
}

void Peer::Session::fail(const std::exception& error) {
  engine_.fail(std::current_exception(),
               cat("peer ", quote(cluster_.name), " failed: ", error.what()));
}

void Peer::Session::throw_if_ended() const {
  const Node& node = engine_.node();
  if (node.membership().has_left())
    std::rethrow_exception(node.failure() ? node.failure() : closed());
}

void Peer::Session::run_to_idle(Lock& lock, bool is_step) {
  auto last_work = now();
  Seconds next_report(options_.failure_timeout);
  auto last_transfer_report = last_work;
  while (engine_.node().busy()) {
    if (now() - last_transfer_report >= kTimeBetweenTransferReports) {
      last_transfer_report = now();
      if (const auto transfer = engine_.node().describe_transfer()) log_.info(*transfer);
    }
    Task task = engine_.take_task();
    if (!task) {
      wait(lock, is_step);
      if (now() - last_work >= next_report)
        report_wait(std::exchange(next_report, 2 * next_report));
      continue;
    }
    has_unfinished_step_ = !tasks_.run(lock, std::move(task), is_step);
    if (has_unfinished_step_) return;
    last_work = now();
  }
}

// The user's thread runs ahead of a GPU. While the GPU is still in the step, the peer is working,
// and no neighbour holds it up.
void Peer::Session::wait(Lock& lock, bool is_step) {
  const bool is_working = is_step && engine_.executor().backend().is_device_busy();
  const auto start = now();
  const std::vector<Rank> awaited = engine_.node().awaited();
  changed_.wait_for(lock, is_working ? kDevicePollInterval : Seconds(kPollInterval));
  const auto end = now();
  if (started_ && !is_working) transport_->reporter().timings().add_wait(end - start, awaited);
  if (!options_.interrupted || end - last_poll_ < kPollInterval) return;
  last_poll_ = end;
  const Unlocked unlocked(lock);
  if (options_.interrupted()) throw Interrupted("interrupted.");
}

void Peer::Session::advise_on_slow_links() {
  if (has_advised_ || !options_.preset.empty() || options_.pace == "own") return;
  const std::optional<double> share = transport_->reporter().timings().share_lost_to_links();
  if (!share) return;
  has_advised_ = true;
  log_.warn(cat("spends ", static_cast<int>(100 * *share),
                "% of its time waiting for its links. With preset=\"wan\" on all peers, they send "
                "far less, and no step waits."));
}

void Peer::Session::report_wait(Seconds waited) const {
  const Node& node = engine_.node();
  const Membership& membership = node.membership();
  if (!node.busy() || membership.hello().fresh || membership.is_gathering_quorum() ||
      node.describe_transfer())
    return;
  std::vector<std::string> names;
  if (node.protocol().running()) {
    for (const Rank id : node.protocol().awaited())
      names.push_back(node.member_list().describe(id));
  }
  const char* others = started_ ? "the other peers to make the same call"
                                : "a neighbour's next call, to take its weights";
  log_.info(cat("has waited ", waited.count(), " s for ",
                names.empty() ? others : cat(join(names), ": alive, but slow or on a slow link")));
}

}  // namespace rumor
