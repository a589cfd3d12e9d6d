#include "algorithms/allreduce/allreduce.h"

#include <algorithm>
#include <bit>

#include "algorithms/allreduce/gradient_executor.h"
#include "algorithms/node/services.h"
#include "algorithms/sync_protocol.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// Peers compare checksums of their weights at least this often, in steps.
constexpr std::uint64_t kCheckEvery = 64;

class TreeAllreduce final : public SyncProtocol {
 public:
  explicit TreeAllreduce(Services& services) : services_(services), executor_(services) {
    services.collectives.set_reducer(
        [this](const Subtree& subtree) { return executor_.combine(subtree); });
  }

  bool running() const override {
    return stage_ != Stage::kIdle && !services_.collectives.active();
  }
  // The others need the last mean of the gradients to stop at the same step.
  bool can_stop() const override { return !services_.results.holds(); }
  CallerState caller_state() const override { return {clock_.progress, clock_.round}; }

  std::vector<Rank> neighbours() const override {
    std::vector<Rank> ids(services_.membership.links().begin(), services_.membership.links().end());
    const Graph& graph = services_.context.topology.graph;
    std::ranges::sort(ids, {},
                      [&](Rank id) { return graph.neighbour_order(services_.self(), id); });
    return ids;
  }

  void on_open(Rank neighbour) override {
    if (services_.bootstrap.has_weights()) services_.outbox.push_back({neighbour, Subscribe{}});
  }
  void on_new_view() override { checksum_due_ = true; }

  void start(const Tensors& from) override {
    clock_ = {from.round, from.progress, from.founding && !services_.context.options.broadcasts()};
    out_of_sync_ = !from.founding;
    services_.outbox.push_back({kEveryone, Subscribe{}});
  }

  void adopt(const Tensors& from) override {
    clock_.progress = from.progress;
    out_of_sync_ = true;
    has_old_gradients_ = gradients_.has_value();
  }

  void begin_reduce(const ReduceRequest& request) override {
    gradients_ = request.gradients;
    stage_ = Stage::kReadInput;
  }

  void begin_step(const StepRequest& /*request*/) override {
    stage_ = std::exchange(has_reduced_, false) ? Stage::kEndStep : Stage::kReadInput;
  }

  void resync() override { out_of_sync_ = true; }

  void restore(const RestoreRequest& saved) override {
    const Clock& clock = saved.clock;
    clock_.progress = clock.progress;
    if (clock.round >= clock_.round) clock_ = clock;
    checksum_due_ = true;
  }

  void take_average(const Result& average) override {
    skip_to(average.caller_state);
    clock_.unmixed = false;
  }

  Task read_replica(Rank /*neighbour*/) override {
    services_.outcome.error = "the algorithm allreduce keeps no replicas.";
    return {};
  }

  Task next_task(bool paused) override {
    if (stage_ == Stage::kReadInput) return read_input();
    if (stage_ == Stage::kEndStep && !paused) return end_step();
    if (stage_ != Stage::kCollective) return {};
    const std::optional<Result> result = services_.collectives.take_result();
    if (!result) return {};
    return result->purpose == Purpose::kReduce ? apply_mean(*result) : align(*result);
  }

 private:
  enum class Stage { kIdle, kReadInput, kCollective, kEndStep };

  Task read_input() {
    const bool takes_checksum =
        std::exchange(checksum_due_, false) || clock_.progress % kCheckEvery == 0;
    const auto enter = [this](CallerState state) {
      state.progress = clock_.progress;
      state.round = clock_.round;
      out_of_sync_ = state.out_of_sync = state.out_of_sync || out_of_sync_;
      stage_ = Stage::kCollective;
      services_.collectives.begin(Purpose::kReduce, {}, state);
    };
    return make_task(
        [this, takes_checksum, gradients = gradients_, round = clock_.round + 1,
         are_old = has_old_gradients_] {
          return executor_.read_input(gradients, {round, takes_checksum, are_old});
        },
        enter);
  }

  Task apply_mean(const Result& result) {
    checksum_due_ = checksum_due_ || result.caller_state.checksums_missing;
    const auto finish = [this](Payload has_mean) {
      services_.outcome.payload = std::move(has_mean);
      has_old_gradients_ = false;
      has_reduced_ = std::exchange(gradients_, std::nullopt).has_value();
      stage_ = has_reduced_ ? Stage::kIdle : Stage::kEndStep;
    };
    return make_task([this, gradients = gradients_,
                      mean = result.payload] { return executor_.apply(gradients, mean); },
                     finish);
  }

  Task align(const Result& result) {
    const auto finish = [this, others = result.caller_state](bool has_jumped) {
      has_old_gradients_ = gradients_ && (has_old_gradients_ || has_jumped);
      skip_to(others);
      out_of_sync_ = false;
      // The notices get rarer, since the alignments may never stop.
      if (std::has_single_bit(++measures_.alignments)) report_alignment(others);
      // Gradients must be reduced again. Changes of the weights are already part of the mean.
      stage_ = gradients_ ? Stage::kReadInput : Stage::kEndStep;
    };
    return make_task([this, result] { return executor_.align(result); }, finish);
  }

  Task end_step() {
    return make_task([this] { executor_.end_step(); },
                     [this] {
                       clock_ = {clock_.round + 1, clock_.progress + 1, true};
                       stage_ = Stage::kIdle;
                     });
  }

  void skip_to(const CallerState& others) {
    clock_.round = std::max(clock_.round, others.round);
    clock_.progress = std::max(clock_.progress, others.progress);
  }

  void report_alignment(const CallerState& others) {
    if (gradients_ && others.reduces_changes) {
      return services_.actions.warn(
          "another peer takes steps without reduce_gradients(), so this one's gradient "
          "has to wait. "
          "All peers must run the same loop.");
    }
    services_.actions.inform(cat("the peers' weights or steps differed, and were aligned at step ",
                                 others.progress, " (", measures_.alignments, " in all)"));
  }

  Services& services_;
  GradientExecutor executor_;
  Stage stage_ = Stage::kIdle;
  Gradients gradients_;
  bool has_reduced_ = false;        // The gradients have been reduced since the last step.
  bool has_old_gradients_ = false;  // They belong to weights that this peer has given up.
  bool checksum_due_ = true;        // This peer's weights may differ from the others'.
  bool out_of_sync_ = false;        // They are known to differ.
};

UpdateRule make_allreduce_rule(const RuleContext& run) {
  return {.sends = UpdateRule::Sends::kNothing,
          .states = Reducer::states(run.schedule, run.options)};
}

}  // namespace

Algorithm allreduce_algorithm() {
  return {.name = "allreduce",
          .make_protocol = [](Services& services) -> std::unique_ptr<SyncProtocol> {
            return std::make_unique<TreeAllreduce>(services);
          },
          .make_rule = make_allreduce_rule,
          .codec_use = CodecUse::kGradients,
          .options = {"remainder"},
          .shared_options = {"seed"},
          .reduces_gradients = true};
}

}  // namespace rumor
