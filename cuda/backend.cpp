#include "cuda/backend.h"

#include <algorithm>

#include "core/util/text.h"
#include "cuda/state_backend.h"

namespace rumor {
namespace cuda {
namespace {

using Sum = unsigned long long;

// Each pass stages its inputs, launches its kernels, and says how its result is to be collected.
class CudaBackend final : public StateBackend {
 public:
  CudaBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas,
              const CudaSetup& setup)
      : StateBackend(schedule, std::move(rule), replicas, setup) {}

  RoundResult run(const RoundPlan& plan) override { return wait_for(queue_run(plan)); }
  RoundResult offer(const OfferPlan& plan) override { return wait_for(queue_offer(plan)); }

  QueuedResult queue_run(const RoundPlan& plan) override {
    const OnDevice on_device(device_);
    const RoundSlots& mixed = slots_of(plan.mix);
    const RoundSlots& sent = slots_of(plan.publish);
    const bool fused = &mixed == &sent;
    const auto degree = static_cast<std::uint32_t>(plan.inputs.size());
    const std::size_t diffs = degree - std::ranges::count(plan.inputs, nullptr, &MixInput::diff);
    make_room(sent.tile_count() + (fused ? 0 : mixed.tile_count()), degree,
              diffs * mixed.diff_bytes() + sent.diff_bytes());

    std::vector<Neighbour> inputs;
    for (const MixInput& it : plan.inputs)
      inputs.push_back({replica(it.replica), stage_diff(mixed, it), it.weight});
    const Neighbour* neighbours = stage_neighbours(std::move(inputs));
    const Staged sums = stage_values(std::vector<Sum>(1 + degree));
    const Staged diff = diffs_.take(sent.diff_bytes());
    if (!fused)
      launch_rounds(mixed, plan, {.sends = false, .neighbours = neighbours, .degree = degree});
    launch_rounds(sent, plan,
                  {.neighbours = neighbours, .degree = fused ? degree : 0, .diff = diff.device});
    queue_.begin_kernels(stream_);
    launch_checksums({published() + plan.published_window.offset, plan.published_window.count,
                      neighbours, degree, plan.replica_window.offset, plan.replica_window.count,
                      reinterpret_cast<Sum*>(sums.device)},
                     stream_);
    return end_pass(sums, degree, sent, diff);
  }

  QueuedResult queue_offer(const OfferPlan& plan) override {
    const OnDevice on_device(device_);
    const RoundSlots& slice = slots_of(plan.slice);
    const RoundSlots& sent = plan.reference ? slice : slots_of(std::nullopt);
    // The room is also for the exchange that may follow at once.
    make_room(2 * slice.tile_count(), 2, 2 * sent.diff_bytes());
    const Staged sums = stage_values(std::vector<Sum>(1));
    const Staged findings = stage_values(std::vector<OfferFindings>(1));
    const Staged diff = diffs_.take(sent.diff_bytes());
    for (const Slots& slots : slice.by_codec()) {
      launch_offer({stage_turn(slots, plan.reference), plan.step.has_value(),
                    plan.step.value_or(OuterStep()), plan.jump_limit, diff.device,
                    reinterpret_cast<OfferFindings*>(findings.device)},
                   stream_);
    }
    queue_.begin_kernels(stream_);
    if (plan.reference) {
      launch_checksums({replica(*plan.reference) + plan.window.offset, plan.window.count, nullptr,
                        0, 0, 0, reinterpret_cast<Sum*>(sums.device)},
                       stream_);
    }
    const QueuedResult result = end_pass(sums, 0, sent, diff);
    queued_offers_[&result->diff] = diff.device;
    queue_.download(findings, [this, result, findings] {
      const auto found = load<OfferFindings>(findings.host);
      if (found.non_finite != 0) result->non_finite = ~found.non_finite;
      result->has_withheld = found.has_withheld != 0;
      queued_offers_.erase(&result->diff);
    });
    return result;
  }

  void exchange(const ExchangePlan& plan) override {
    const OnDevice on_device(device_);
    const RoundSlots& mixed = slots_of(plan.slice);
    make_room(mixed.tile_count(), 2,
              (queued_offers_.contains(plan.ours) ? 1 : 2) * mixed.diff_bytes());
    const auto queued = queued_offers_.find(plan.ours);
    const std::byte* ours =
        queued != queued_offers_.end() ? queued->second : stage_diff(mixed, {.diff = plan.ours});
    const Neighbour* offers =
        stage_neighbours({{.diff = ours}, {.diff = stage_diff(mixed, plan.theirs)}});
    for (const Slots& slots : mixed.by_codec()) {
      launch_exchange({stage_turn(slots, plan.reference), offers, plan.weight, plan.momentum_share},
                      stream_);
    }
    queue_.end_kernels(stream_);
  }

 private:
  // Returns where kernels will see the input's diff, or null if it has none.
  const std::byte* stage_diff(const RoundSlots& slots, const MixInput& input) {
    if (input.diff == nullptr) return nullptr;
    const Staged staged = diffs_.take(slots.diff_bytes());
    queue_.upload(staged, [&slots, staged, diff = *input.diff,
                           ends = input.ends != nullptr ? *input.ends : PartEnds()] {
      slots.unpack({.diff = &diff, .ends = &ends}, staged.host);
    });
    return staged.device;
  }

  const Neighbour* stage_neighbours(std::vector<Neighbour> neighbours) {
    return reinterpret_cast<const Neighbour*>(stage_values(std::move(neighbours)).device);
  }

  // The next kernel on the caller's stream may use the result.
  TurnArrays stage_turn(const Slots& slots, std::optional<std::size_t> reference) {
    const Tiles tiles = stage_tiles(slots.tiles());
    queue_.begin_kernels(stream_);
    return {slots.segments()[0].codec->kernel(0).value(),
            tensors_.get<Tensor>(),
            tiles,
            published(),
            momentum(),
            reference ? replica(*reference) : nullptr};
  }

  // Fills in the rest of `round` for each codec, and launches it.
  void launch_rounds(const RoundSlots& slice, const RoundPlan& plan, Round round) {
    round.tensors = tensors_.get<Tensor>();
    round.keeps_error = !rule_.drops_codec_error();
    round.jump_limit = plan.jump_limit;
    round.key = plan.encoding.key;
    round.published = published();
    for (const Slots& slots : slice.by_codec()) {
      const Segment& first = slots.segments()[0];
      round.kernel = first.codec->kernel(plan.publish.value_or(0).round).value();
      round.tiles = stage_tiles(slots.tiles());
      round.pull_scale = rule_.pull_scale(first);
      round.ranges = round.sends && slots.range_bytes() > 0 ? ranges() : nullptr;
      queue_.begin_kernels(stream_);
      launch_round(round, stream_);
    }
  }

  // `sums` has the pass's own checksum, and then those of that many replicas.
  QueuedResult end_pass(const Staged& sums, std::size_t replicas, const RoundSlots& sent,
                        const Staged& diff) {
    queue_.end_kernels(stream_);
    auto result = std::make_shared<RoundResult>();
    queue_.download(sums, [result, sums, replicas] {
      result->checksum = load<Sum>(sums.host);
      for (std::size_t i = 1; i <= replicas; ++i)
        result->replica_checksums.push_back(load<Sum>(sums.host + i * sizeof(Sum)));
    });
    queue_.download(diff, [this, result, &sent, diff] { sent.pack(diff.host, pool_, *result); });
    return result;
  }

  std::map<const Payload*, const std::byte*> queued_offers_;  // Where kernels see each.
  BytesPool pool_;
};

}  // namespace
}  // namespace cuda

std::optional<std::string> find_missing_kernel(const Schedule& schedule, const UpdateRule& rule) {
  using Sends = UpdateRule::Sends;
  const Layout& layout = schedule.layout();
  for (const std::size_t tensor : layout.weights()) {
    if (layout[tensor].dtype == DType::kFloat64)
      return cat("there is no CUDA kernel for ", layout[tensor].describe());
  }
  if (rule.sends == Sends::kNothing) return std::nullopt;
  if (rule.sends == Sends::kWeights) return "there is no CUDA kernel for a time-varying graph";
  const bool offers = rule.sends == Sends::kOffers;
  if (!offers && !rule.has_fused_kernels())
    return "there is no CUDA kernel for skew_correction, or any update rule with its own state";
  for (const Schedule::Phase& phase : schedule.phases()) {
    for (const Segment& segment : phase) {
      const std::optional<Kernel> kernel = cuda::kernel_of(segment, 0);
      if (kernel &&
          (!offers || (cuda::takes_long_blocks(kernel->kind) && cuda::fits_tiles(segment))))
        continue;
      return cat("there is no CUDA kernel for the codec ", schedule.compression().spec(),
                 offers ? " under pairwise" : "");
    }
  }
  return std::nullopt;
}

std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, const UpdateRule& rule,
                                           std::size_t replicas, const CudaSetup& setup) {
  const cuda::OnDevice on_device(setup.device);
  return std::make_unique<cuda::CudaBackend>(schedule, rule, replicas, setup);
}

}  // namespace rumor
