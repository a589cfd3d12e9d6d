// The oracle for training. Each step adds the same amount to every weight, so a peer's weights show
// how many steps they hold. A run is a series of episodes with one fault each. In every episode,
// the mean of all peers and the progress must grow by the steps that the unharmed peers took.

#include <algorithm>
#include <array>
#include <cmath>
#include <iostream>
#include <numeric>

#include "core/util/text.h"
#include "tests/chaos/chaos.h"
#include "tests/chaos/world.h"

namespace rumor::test {
namespace {

constexpr std::size_t kTrainedValues = 32;
constexpr float kStepSize = 1.0F / 256;
constexpr double kTick = 0.02;
constexpr double kMostStepsBehind = 100;  // As in run_clock.cpp.

// How many steps one fault may add or lose. Sides that have been apart for 8 steps plus the
// staleness still mix, and a fault may lead to two such meetings. An absence lasts up to 300 steps.
// At their own pace, peers of unequal speed also differ by the steps between two exchanges.
double allowed_error(const Options& options) {
  return options.pace == "own" ? 32 : 16 + options.staleness;
}

Options draw_options(Random& random, bool is_time_varying) {
  Options options = {.codec = random.below(2) == 0 ? "fp32" : "minmax8",
                     .failure_timeout = World::kTimeout,
                     .threads = 1};
  options.step_timeout = random.below(3) == 0 ? World::kTimeout : 0;
  const std::size_t algorithm = random.below(6);
  if (algorithm == 0) options.algorithm = "allreduce";
  if (algorithm == 0 || is_time_varying) return options;
  if (algorithm == 1) options.algorithm = "choco";
  // Momentum would multiply the steps that the weights show.
  if (algorithm > 3) {
    options.algorithm = "pairwise";
    options.outer_momentum = 0;
  }
  options.interval = std::array{"1", "2", "auto"}[random.below(3)];
  if (algorithm == 5) {
    options.pace = "own";
    return options;
  }
  options.overlap = random.below(3) > 0;
  options.staleness = std::array{0, 0, 1, 2, 8}[random.below(5)];
  return options;
}

class Training {
 public:
  Training(std::uint64_t seed, bool trace) : random_(seed, 2), trace_(trace) {
    const std::size_t size = 3 + random_.below(7);
    const std::string graph = std::array{"ring", "ring", "complete", "exponential",
                                         "one_peer_exponential"}[random_.below(5)];
    options_ = draw_options(random_, graph == "one_peer_exponential");
    report.setup = cat("training of ", size, " peers on ", graph, ", ", options_.algorithm, ", ",
                       options_.codec, ", interval ", options_.interval.text(), ", overlap ",
                       options_.overlap, ", staleness ", options_.staleness, ", step_timeout ",
                       options_.step_timeout, ", pace ", options_.pace);
    std::vector<std::vector<TensorView>> views(size);
    for (auto& own : views)
      own = trainers_.emplace_back(Trainer{1 + random_.below(2)}).weights.views();
    network_.emplace(views, make_topology(graph, size, ""), ValidatedOptions(options_), seed);
    network_->set_delay(std::array{0.0, 0.002, 0.005}[random_.below(3)]);
  }

  void run() {
    train_until("the start", [this] { return are_together(); });
    for (std::size_t left = 2 + random_.below(3); left > 0; --left) {
      for (Trainer& trainer : trainers_) trainer.begin_episode();
      episode_began_ = ticks_;
      const double before = mean_steps();
      const std::uint64_t progress_before = progress();
      train_for(random_.uniform());
      strike();
      train_until("the peers to meet again", [this] { return are_together(); });
      end_at(progress() + 20 + random_.below(40));
      check(/*is_progress=*/false, mean_steps() - before);
      check(/*is_progress=*/true,
            static_cast<double>(progress()) - static_cast<double>(progress_before));
    }
  }

  ChaosReport report;

 private:
  struct Trainer {
    void begin_episode() {
      work = 0;
      is_harmed = has_ended = false;
      last_step.reset();
    }

    std::uint64_t ticks_per_step = 1;
    Weights weights{random_values(kTrainedValues, 0)};
    std::int64_t work = 0;  // The steps of this episode, less those that a rewind has undone.
    bool is_harmed = false;
    bool hangs = false;
    std::optional<std::uint64_t> last_step{};
    bool has_ended = false;
    std::vector<std::byte> checkpoint{};
    std::int64_t saved_work = 0;
    // Runs before each step. It runs until it returns true, which says that it has made a request.
    std::function<bool()> before_step{};
  };

  const Node& node(Rank rank) { return network_->engine(rank).node(); }
  std::uint64_t progress_of(Rank rank) { return node(rank).protocol().clock().progress; }

  std::uint64_t progress() {
    std::uint64_t most = 0;
    for (Rank rank = 0; rank < trainers_.size(); ++rank) most = std::max(most, progress_of(rank));
    return most;
  }

  double mean_steps() const {
    double sum = 0;
    for (const Trainer& trainer : trainers_) {
      for (const float value : trainer.weights.get()) sum += value;
    }
    return sum / static_cast<double>(trainers_.size() * kTrainedValues) / kStepSize;
  }

  // Nobody waits for a harmed peer, so the mean may count it as one that took no steps. The fastest
  // peer sets the progress.
  bool is_right_at_own_pace(double growth, bool is_progress) const {
    double least = 0;
    double most = 0;
    for (const Trainer& it : trainers_) {
      const auto work = static_cast<double>(it.work);
      most = std::max(most, static_cast<double>(ticks_ - episode_began_) /
                                static_cast<double>(it.ticks_per_step));
      if (!it.is_harmed)
        least = is_progress ? std::max(least, work - kMostStepsBehind)
                            : least + work / static_cast<double>(trainers_.size());
    }
    return growth >= least - allowed_error(options_) && growth <= most + allowed_error(options_);
  }

  void check(bool is_progress, double growth) {
    const std::string subject = is_progress ? "the progress" : "the mean of the weights";
    double work = 0;
    for (const Trainer& it : trainers_) work += it.is_harmed ? 0 : static_cast<double>(it.work);
    work /= static_cast<double>(std::ranges::count(trainers_, false, &Trainer::is_harmed));
    if (std::abs(growth - work) <= allowed_error(options_)) return;
    if (options_.pace == "own" && is_right_at_own_pace(growth, is_progress)) return;
    throw Broken(cat("after ", fault_, ", ", subject, " has grown by ", growth,
                     " steps, but the unharmed peers took ", work));
  }

  void act(Rank rank) {
    Trainer& trainer = trainers_[rank];
    // A peer that could not join is started again, as a supervisor would.
    if (node(rank).membership().has_left() && node(rank).membership().hello().run == 0) {
      network_->kill(rank);
      return network_->start(rank, trainer.weights.views(), {});
    }
    if (node(rank).membership().has_left())
      throw Broken(cat(rank, " has left: ", node(rank).member_list().self().reason));
    if (node(rank).busy() || trainer.hangs || trainer.has_ended) return;
    if (trainer.last_step && progress_of(rank) >= trainer.last_step) {
      trainer.has_ended = true;
      return network_->begin(rank, CollectiveRequest{ending_});
    }
    if (ticks_ % trainer.ticks_per_step != 0) return;
    if (trainer.before_step && trainer.before_step()) {
      trainer.before_step = {};
      return;
    }
    Values values = trainer.weights.get();
    for (float& value : values) value += kStepSize;
    trainer.weights.set(values);
    ++trainer.work;
    ++report.calls;
    network_->begin(rank, StepRequest{kTick});
  }

  void train_until(const std::string& what, const std::function<bool()>& done) {
    for (const double end = network_->now() + 60 * World::kTimeout; !done(); ++ticks_) {
      if (network_->now() > end) throw Broken(cat("after ", fault_, ", waited in vain for ", what));
      for (Rank rank = 0; rank < trainers_.size(); ++rank) {
        if (network_->is_running(rank) && !network_->links().host(rank).frozen) act(rank);
      }
      network_->tick(kTick);
      network_->settle();
    }
  }

  void train_for(double timeouts) {
    const double end = network_->now() + timeouts * World::kTimeout;
    train_until("time to pass", [&] { return network_->now() >= end; });
  }

  bool are_together() {
    for (Rank rank = 0; rank < trainers_.size(); ++rank) {
      const MemberList& list = node(rank).member_list();
      if (trainers_[rank].before_step || list.present().size() < trainers_.size() ||
          !list.self().held_links.empty() || list.self().standing ||
          node(rank).membership().hello().run == 0)
        return false;
    }
    return true;
  }

  void end_at(std::uint64_t step) {
    ending_ = random_.below(2) == 0 ? Purpose::kAverage : Purpose::kMean;
    for (Trainer& trainer : trainers_) trainer.last_step = step;
    train_until("the end of the episode", [this] {
      for (Rank rank = 0; rank < trainers_.size(); ++rank) {
        if (!trainers_[rank].has_ended || node(rank).busy()) return false;
      }
      return true;
    });
  }

  std::vector<Rank> harm(std::size_t count, const std::string& how) {
    std::vector<Rank> ranks(trainers_.size());
    std::iota(ranks.begin(), ranks.end(), 0);
    random_.shuffle(ranks);
    ranks.resize(count);
    for (const Rank rank : ranks) trainers_[rank].is_harmed = true;
    fault_ = cat(how, " of [", join(ranks), "] at step ", progress());
    if (trace_) std::cerr << cat("at ", network_->now(), ": ", fault_, "\n");
    ++report.faults;
    return ranks;
  }

  void strike() {
    const std::size_t minority = 1 + random_.below((trainers_.size() - 1) / 2);
    const double length = 6 * random_.uniform();
    switch (random_.below(6)) {
      case 0:
        return sleep(minority, length);
      case 1:
        return sleep(trainers_.size() - minority, 3 + length / 2);
      case 2:
        return hang(minority, length);
      case 3:
        return cut(minority, length);
      case 4:
        return restart(minority, length);
      default:
        return rewind();
    }
  }

  void sleep(std::size_t count, double length) {
    const std::vector<Rank> ranks = harm(count, "a sleep");
    for (const Rank rank : ranks) network_->set_frozen(rank, true);
    train_for(length);
    for (const Rank rank : ranks) network_->set_frozen(rank, false);
    train_for(0.2);
  }

  void hang(std::size_t count, double length) {
    for (const Rank rank : harm(count, "a hang")) trainers_[rank].hangs = true;
    train_for(length);
    for (Trainer& trainer : trainers_) trainer.hangs = false;
  }

  void cut(std::size_t count, double length) {
    const std::vector<Rank> ranks = harm(count, "a cut");
    for (const bool is_cut : {true, false}) {
      for (const Rank inside : ranks) {
        for (Rank other = 0; other < trainers_.size(); ++other) {
          if (!trainers_[other].is_harmed) network_->links().set_cut(inside, other, is_cut);
        }
      }
      train_for(is_cut ? length : 0.2);
    }
  }

  // A restarted peer loads its old weights at once, or its old checkpoint after a step, or nothing.
  void restart(std::size_t count, double length) {
    const std::vector<Rank> ranks = harm(count, "a restart");
    for (const Rank rank : ranks) {
      trainers_[rank].checkpoint = network_->save(rank);
      network_->kill(rank, random_.below(2) == 0);
    }
    train_for(length);
    for (const Rank rank : ranks) {
      Trainer& trainer = trainers_[rank];
      const std::size_t way = random_.below(3);
      trainer.work = 0;
      const auto load = [this, rank, way, old = trainer.weights.get()] {
        Trainer& own = trainers_[rank];
        if (way == 0) {
          own.weights.set(old);
          network_->begin(rank, ResyncRequest{});
        } else if (own.work > 0) {
          network_->restore(rank, own.checkpoint);
        } else {
          return false;
        }
        return true;
      };
      if (way < 2) trainer.before_step = load;
      trainer.weights.set(Values(kTrainedValues, World::kForeign));
      network_->start(rank, trainer.weights.views(), {});
    }
    train_for(0.2);
  }

  // Each peer saves at one step, and loads that checkpoint at a later one.
  void rewind() {
    harm(0, "a rewind");
    const std::uint64_t save_at = progress() + 1;
    const std::uint64_t load_at = save_at + 1 + random_.below(100);
    for (Rank rank = 0; rank < trainers_.size(); ++rank) {
      trainers_[rank].checkpoint.clear();
      trainers_[rank].before_step = [this, rank, save_at, load_at] {
        Trainer& own = trainers_[rank];
        if (progress_of(rank) >= save_at && own.checkpoint.empty()) {
          own.checkpoint = network_->save(rank);
          own.saved_work = own.work;
        }
        if (progress_of(rank) < load_at) return false;
        network_->restore(rank, own.checkpoint);
        own.work = own.saved_work;
        return true;
      };
    }
  }

  Random random_;
  const bool trace_;
  Options options_;
  std::deque<Trainer> trainers_;
  std::optional<SimNetwork> network_;
  std::uint64_t ticks_ = 0;
  std::uint64_t episode_began_ = 0;
  Purpose ending_ = Purpose::kMean;
  std::string fault_;
};

}  // namespace

ChaosReport run_training_oracle(std::uint64_t seed, bool trace) {
  Training training(seed, trace);
  try {
    training.run();
  } catch (const std::exception& error) {
    training.report.failure = error.what();
  }
  return training.report;
}

}  // namespace rumor::test
