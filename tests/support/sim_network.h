#pragma once

#include <deque>
#include <memory>
#include <optional>
#include <queue>
#include <vector>

#include "core/util/random.h"
#include "runtime/peer/engine.h"
#include "tests/support/sim_links.h"

namespace rumor::test {

/// Engines on links in memory. A seed decides the order of deliveries and of tasks, so one thread
/// can explore, and replay, the timings and the faults of a real network.
///
/// Hosts are numbered by rank, and newcomers' go on from there.
class SimNetwork {
 public:
  /// The real pieces of large transfers are larger than a test's whole model.
  enum class Pieces { kReal, kTiny };

  /// Every peer is busy with its start.
  SimNetwork(const std::vector<std::vector<TensorView>>& peers, Topology topology,
             ValidatedOptions options, std::uint64_t seed, Pieces pieces = Pieces::kReal);
  ~SimNetwork();

  const Topology& topology() const { return topology_; }
  const EngineContext& context() const { return context_; }
  const Layout& layout() const { return schedule_.layout(); }
  SimLinks& links() { return links_; }
  double now() const { return now_; }
  /// Whether no message is on its way, and no task is out.
  bool is_quiet() const;
  bool is_running(std::size_t host) const;
  Engine& engine(std::size_t host);

  /// Gives an engine an input of the caller's own.
  void feed(std::size_t host, const std::function<void(Engine&)>& input);
  void begin(std::size_t host, Request call);

  /// As `Peer::state_dict` and `Peer::load_state_dict`. The restore is a request, and may take
  /// time.
  std::vector<std::byte> save(std::size_t host);
  void restore(std::size_t host, std::span<const std::byte> checkpoint);
  /// The most publications that wait to be mixed on one link of a peer that gossips.
  std::size_t queued(std::size_t host);

  /// Delivers one message or does one task, if one is due. Whatever it throws ends the network.
  bool advance();
  /// Advances until nothing is due.
  void settle();
  /// Lets time pass. Without it, no peer gives up a wait or dials twice.
  void tick(double seconds);
  /// From now on a delivery or a task takes up to this long, and now and then ten times that.
  void set_delay(double seconds) { delay_ = seconds; }

  /// From now on, a step's task finds that the user's call has returned, as it does on a GPU.
  void release_steps_early() { releases_steps_ = true; }

  /// Starts a process. For a newcomer, `self` has a name and a contact.
  void start(std::size_t host, const std::vector<TensorView>& tensors, Member self);
  /// If `quietly`, as when a machine loses power, its neighbours hear nothing.
  void kill(std::size_t host, bool quietly = false);
  /// As SIGSTOP and SIGCONT do.
  void set_frozen(std::size_t host, bool frozen);

 private:
  struct Process;
  // A delivery on that link, or else the task of that process.
  struct Event {
    double time = 0;
    std::uint64_t lot = 0;
    std::optional<LinkId> link{};
    std::size_t host = 0;

    bool operator>(const Event& other) const {
      return std::tie(time, lot) > std::tie(other.time, other.lot);
    }
  };

  void enqueue(std::optional<LinkId> link, std::size_t host);
  void collect_task(std::size_t host);
  void guarded(const std::function<void()>& action);

  Topology topology_;
  const ValidatedOptions options_;
  Schedule schedule_;
  ThreadPool threads_;
  EngineContext context_{topology_, options_, schedule_, threads_};
  Random random_;
  SimLinks links_;
  std::vector<std::unique_ptr<Process>> processes_;
  std::map<std::string, std::size_t> hosts_;
  std::priority_queue<Event, std::vector<Event>, std::greater<>> events_;
  double now_ = 0;
  double delay_ = 0;
  bool releases_steps_ = false;
  std::exception_ptr failure_;
};

}  // namespace rumor::test
