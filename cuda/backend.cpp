#include "cuda/backend.h"

#include <algorithm>
#include <array>
#include <map>

#include "cuda/device_backend.h"
#include "cuda/slots.h"

namespace rumor {
namespace cuda {
namespace {

// The slots of one round, with one entry per codec.
using Phase = std::vector<Slots>;

std::size_t bytes_of(const Phase& phase) { return phase.empty() ? 0 : phase.back().end(); }

bool gossips(const UpdateRule& rule) { return rule.sends != UpdateRule::Sends::kNothing; }

std::size_t padded(std::size_t bytes) { return bytes + -bytes % sizeof(Slot); }

class CudaBackend final : public DeviceBackend {
 public:
  CudaBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas, int device)
      : DeviceBackend(schedule.layout(), device),
        schedule_(schedule),
        rule_(std::move(rule)),
        published_(flat_bytes()),
        states_(rule_.sends == UpdateRule::Sends::kOffers ? flat_bytes() : 0),
        master_offsets_(layout_.tensors().size()) {
    std::size_t range_bytes = 0;
    for (const std::vector<Segment>& segments : schedule.phases()) {
      const Phase& phase = phases_[&segments] = make_phase(segments);
      if (gossips(rule_)) diff_bytes_ = std::max(diff_bytes_, bytes_of(phase));
      for (const Slots& slots : phase) range_bytes = std::max(range_bytes, slots.range_bytes());
    }
    ranges_ = Memory(range_bytes);

    std::size_t master_bytes = 0;
    for (const std::size_t tensor : layout_.weights()) {
      master_offsets_[tensor] = master_bytes;
      if (is_half(layout_[tensor].dtype))
        master_bytes += padded(layout_[tensor].count * sizeof(float));
    }
    masters_ = Memory(master_bytes);
    for (const Memory* memory : {&published_, &states_, &scratch_})
      clear(memory->get(), memory->size());
    resize(replicas);
  }

  // After an exception, a copy may still be using the memory.
  ~CudaBackend() override { channel_.drain(); }

  RoundResult run(const RoundPlan& plan) override {
    const OnDevice on_device(device_);
    const Phase& mixed = phase(plan.mix);
    const Phase& sent = phase(plan.publish);
    const auto degree = static_cast<std::uint32_t>(plan.inputs.size());
    if (plan.mix) upload_diffs(mixed, plan.inputs);

    const bool fused = &mixed == &sent;
    for (const Slots& slots : fused ? none_ : mixed) launch(slots, plan, degree, false);
    for (const Slots& slots : sent) launch(slots, plan, fused ? degree : 0, true);
    launch_checksums({published() + plan.published_window.offset, plan.published_window.count,
                      incoming_.get<Neighbour>(), degree, plan.replica_window.offset,
                      plan.replica_window.count, outgoing_.get<unsigned long long>()},
                     stream_);
    return download_result(plan, sent);
  }

  // The result starts with the checksum and the findings.
  RoundResult offer(const OfferPlan& plan) override {
    const OnDevice on_device(device_);
    const Phase& sent = phase(plan.slice);
    auto* const sums = outgoing_.get<unsigned long long>();
    OfferFindings findings{};
    clear(sums, sizeof *sums + sizeof findings);
    for (const Slots& slots : sent) {
      launch_offer({turn_arrays(slots, plan.reference), plan.step.has_value(),
                    plan.step.value_or(OuterStep()), plan.jump_limit, outgoing_.get() + sum_bytes_,
                    reinterpret_cast<OfferFindings*>(sums + 1)},
                   stream_);
    }
    if (plan.reference) {
      launch_checksums({replica(*plan.reference) + plan.window.offset, plan.window.count, nullptr,
                        0, 0, 0, sums},
                       stream_);
    }
    const Phase& encoded = plan.reference ? sent : none_;
    RoundResult result;
    channel_.begin_download(outgoing_.get(), sum_bytes_ + bytes_of(encoded), stream_);
    channel_.take(&result.checksum, sizeof result.checksum);
    channel_.take(&findings, sizeof findings);
    channel_.take(nullptr, sum_bytes_ - sizeof result.checksum - sizeof findings);
    take_diff(encoded, result);
    if (findings.non_finite != 0) result.non_finite = ~findings.non_finite;
    result.has_withheld = findings.has_withheld != 0;
    return result;
  }

  void exchange(const ExchangePlan& plan) override {
    const OnDevice on_device(device_);
    const Phase& mixed = phase(plan.slice);
    upload_diffs(
        mixed, std::array<MixInput, 2>{{{plan.reference, 0, plan.ours},
                                        {plan.reference, 0, plan.theirs.diff, plan.theirs.ends}}});
    for (const Slots& slots : mixed) {
      launch_exchange({turn_arrays(slots, plan.reference), incoming_.get<Neighbour>(), plan.weight,
                       plan.momentum_share},
                      stream_);
    }
    finish();
  }

  void download_states(std::span<float> states) override {
    if (states_.size() == 0) return;
    const OnDevice on_device(device_);
    channel_.download(states.data(), states_.get(), states_.size(), stream_);
  }

  void upload_states(std::span<const float> states) override {
    if (states_.size() > 0) upload(states_.get<float>(), states);
  }

  std::optional<std::size_t> find_non_finite() override {
    const OnDevice on_device(device_);
    std::uint32_t found = 0;
    clear(scratch_.get(), sizeof found);
    launch_on_all_tiles({.job = TileJob::kFindNonFinite, .found = scratch_.get<std::uint32_t>()});
    channel_.download(&found, scratch_.get(), sizeof found, stream_);
    return found == 0 ? std::nullopt : std::optional<std::size_t>(~found);
  }

  void capture() override { run_on_published(TileJob::kCapture); }
  void roll_back() override { run_on_published(TileJob::kRestore); }

  void keep_replicas(std::size_t count) override {
    if (count != replicas_.size()) resize(count);
  }

  void read_live(std::span<float> out) override {
    const OnDevice on_device(device_);
    for_all_slots([&](const Slots& slots) {
      for (std::size_t first = 0; first < slots.host_tiles().size();) {
        first = read_live_tiles(slots, first, out);
      }
    });
  }

  void read_master(std::size_t tensor, std::span<float> out) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), master_of(tensor), out.size_bytes(), stream_);
  }

  void read_published(std::span<float> out, std::size_t offset) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), published() + offset, out.size_bytes(), stream_);
  }

  void write_published(std::span<const float> weights) override { upload(published(), weights); }

  void read_replica(std::size_t index, std::span<float> out, std::size_t offset) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), replica(index) + offset, out.size_bytes(), stream_);
  }

  void write_replica(std::size_t index, std::span<const float> weights) override {
    upload(replica(index), weights);
  }

  void copy_published_to(std::size_t index) override {
    if (flat_bytes() == 0) return;
    const OnDevice on_device(device_);
    check(cudaMemcpyAsync(replica(index), published(), flat_bytes(), cudaMemcpyDeviceToDevice,
                          stream_),
          "copy the published weights");
  }

  void clear_replica(std::size_t index) override {
    const OnDevice on_device(device_);
    clear(replica(index), flat_bytes());
    finish();
  }

 private:
  std::size_t flat_bytes() const { return layout_.flat_size() * sizeof(float); }
  float* published() const { return published_.get<float>(); }
  float* replica(std::size_t index) const { return replicas_[index].get<float>(); }
  float* master_of(std::size_t tensor) const override {
    return reinterpret_cast<float*>(masters_.get() + master_offsets_[tensor]);
  }
  // `interval: auto` only picks intervals above the schedule's own, so their diffs fit the same
  // memory.
  const Phase& phase(std::optional<Slice> slice) {
    if (!slice) return none_;
    const Schedule::Phase& segments = schedule_.phase(*slice);
    const auto [found, added] = phases_.try_emplace(&segments);
    if (added) found->second = make_phase(segments);
    return found->second;
  }

  // A rule that sends nothing uses only the tiles, so any kernel will do for it.
  Phase make_phase(std::span<const Segment> segments) {
    Phase phase;
    while (!segments.empty()) {
      const auto alike =
          segments.first(std::ranges::count(segments, segments[0].codec, &Segment::codec));
      const Kernel kernel = gossips(rule_) ? kernel_of(alike[0], 0).value() : Kernel{};
      phase.emplace_back(kernel, alike, bytes_of(phase), channel_, stream_);
      segments = segments.subspan(alike.size());
    }
    return phase;
  }

  template <typename Body>
  void for_all_slots(const Body& body) const {
    for (const Schedule::Phase& phase : std::span(schedule_.phases()).first(schedule_.interval())) {
      std::ranges::for_each(phases_.at(&phase), body);
    }
  }

  void launch(const Slots& slots, const RoundPlan& plan, std::uint32_t degree, bool sends) {
    const Segment& first = slots.segments()[0];
    launch_round(
        {.kernel = first.codec->kernel(plan.publish.value_or(0).round).value(),
         .tensors = tensors_.get<Tensor>(),
         .tiles = slots.tiles(),
         .sends = sends,
         .keeps_error = !rule_.drops_codec_error(),
         .pull_scale = rule_.pull_scale(first),
         .jump_limit = plan.jump_limit,
         .key = plan.encoding.key,
         .neighbours = incoming_.get<Neighbour>(),
         .degree = degree,
         .published = published(),
         .diff = outgoing_.get() + sum_bytes_,
         .ranges = sends && slots.range_bytes() > 0 ? ranges_.get<std::uint32_t>() : nullptr},
        stream_);
  }

  TurnArrays turn_arrays(const Slots& slots, std::optional<std::size_t> reference) const {
    return {slots.segments()[0].codec->kernel(0).value(),
            tensors_.get<Tensor>(),
            slots.tiles(),
            published(),
            states_.get<float>(),
            reference ? replica(*reference) : nullptr};
  }

  void clear(void* memory, std::size_t bytes) {
    if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream_), "clear memory");
  }

  void resize(std::size_t replicas) {
    const OnDevice on_device(device_);
    while (replicas_.size() < replicas)
      clear(replicas_.emplace_back(flat_bytes()).get(), flat_bytes());
    replicas_.resize(replicas);
    const std::size_t inputs = rule_.sends == UpdateRule::Sends::kOffers ? 2 : replicas;
    neighbour_bytes_ = padded(inputs * sizeof(Neighbour));
    sum_bytes_ = padded((1 + replicas) * sizeof(std::uint64_t));
    incoming_ = Memory(neighbour_bytes_ + inputs * diff_bytes_);
    outgoing_ = Memory(sum_bytes_ + diff_bytes_);
    clear(outgoing_.get(), outgoing_.size());
    finish();
  }

  void upload(float* flat, std::span<const float> weights) {
    const OnDevice on_device(device_);
    channel_.upload(flat, weights.data(), flat_bytes(), stream_);
    finish();
  }

  // This does not wait for the caller's stream, so the upload overlaps a backward pass that is
  // still running.
  void upload_diffs(const Phase& phase, std::span<const MixInput> inputs) {
    channel_.begin_upload(incoming_.get());
    const std::byte* next = incoming_.get() + neighbour_bytes_;
    for (const MixInput& input : inputs) {
      const Neighbour neighbour = {replica(input.replica), input.diff ? next : nullptr,
                                   input.weight};
      channel_.put(&neighbour, sizeof neighbour);
      if (input.diff != nullptr) next += bytes_of(phase);
    }
    channel_.put(nullptr, neighbour_bytes_ - inputs.size() * sizeof(Neighbour));
    for (const MixInput& input : inputs) {
      if (input.diff == nullptr) continue;
      std::size_t part = 0;
      for (const Slots& slots : phase) {
        for (const Segment& segment : slots.segments())
          slots.put(channel_, segment, input.segment(part++));
      }
    }
    channel_.end_upload(stream_);
  }

  RoundResult download_result(const RoundPlan& plan, const Phase& sent) {
    RoundResult result{.replica_checksums = std::vector<std::uint64_t>(plan.inputs.size())};
    channel_.begin_download(outgoing_.get(), sum_bytes_ + bytes_of(sent), stream_);
    channel_.take(&result.checksum, sizeof result.checksum);
    channel_.take(result.replica_checksums.data(), plan.inputs.size() * sizeof(std::uint64_t));
    channel_.take(nullptr, sum_bytes_ - (1 + plan.inputs.size()) * sizeof(std::uint64_t));
    take_diff(sent, result);
    return result;
  }

  void take_diff(const Phase& sent, RoundResult& result) {
    for (const Slots& slots : sent) {
      for (const Segment& segment : slots.segments()) {
        const Bytes part = pool_.take(segment.max_bytes);
        result.diff.push_back(part.slice(0, slots.take(channel_, segment, part.data(), result)));
      }
    }
  }

  void launch_on_all_tiles(TileJob job) {
    job.tensors = tensors_.get<Tensor>();
    for_all_slots([&](const Slots& slots) {
      job.tiles = slots.tiles();
      launch_tile_job(job, stream_);
    });
  }

  void run_on_published(TileJob::Job job) {
    const OnDevice on_device(device_);
    launch_on_all_tiles({.job = job, .flat = published()});
    finish();
  }

  // Reads as many tiles from `first` on as fit the scratch memory, and returns the index of the
  // next tile.
  std::size_t read_live_tiles(const Slots& slots, std::size_t first, std::span<float> out) {
    const std::vector<Tile>& tiles = slots.host_tiles();
    const std::size_t start = tiles[first].flat;
    const auto reach = [&](std::size_t index) {
      return (tiles[index].flat + tiles[index].count - start) * sizeof(float);
    };
    std::size_t end = first + 1;
    while (end < tiles.size() && reach(end) <= scratch_.size()) ++end;
    launch_tile_job({TileJob::kRead,
                     tensors_.get<Tensor>(),
                     {slots.tiles().data + first, end - first},
                     scratch_.get<float>(),
                     start},
                    stream_);

    channel_.begin_download(scratch_.get(), reach(end - 1), stream_);
    std::size_t position = start;
    for (const Tile& tile : std::span(tiles).subspan(first, end - first)) {
      channel_.take(nullptr, (tile.flat - position) * sizeof(float));
      channel_.take(&out[tile.flat], tile.count * sizeof(float));
      position = tile.flat + tile.count;
    }
    return end;
  }

  const Schedule& schedule_;
  const UpdateRule rule_;
  std::size_t diff_bytes_ = 0;
  std::size_t neighbour_bytes_ = 0;
  std::size_t sum_bytes_ = 0;
  Memory published_;
  Memory states_;  // The momentum of pairwise gossip.
  std::vector<Memory> replicas_;
  Memory masters_;
  Memory incoming_;  // One Neighbour per input, and then their diffs.
  Memory outgoing_;  // The checksums, then our diff.
  Memory ranges_;
  std::vector<std::size_t> master_offsets_;
  std::map<const Schedule::Phase*, Phase> phases_;
  const Phase none_;
  BytesPool pool_;
};

}  // namespace
}  // namespace cuda

bool has_cuda_kernels(const Schedule& schedule, const UpdateRule& rule) {
  const Layout& layout = schedule.layout();
  const auto is_float64 = [&](std::size_t it) { return layout[it].dtype == DType::kFloat64; };
  if (std::ranges::any_of(layout.weights(), is_float64)) return false;
  if (!cuda::gossips(rule)) return true;
  const bool offers = rule.sends == UpdateRule::Sends::kOffers;
  const auto has_kernel = [offers](const Segment& segment) {
    const std::optional<Kernel> kernel = cuda::kernel_of(segment, 0);
    return kernel &&
           (!offers || (cuda::takes_long_blocks(kernel->kind) && cuda::fits_tiles(segment)));
  };
  return (offers || rule.has_fused_kernels()) &&
         std::ranges::all_of(schedule.phases(), [&](const auto& phase) {
           return std::ranges::all_of(phase, has_kernel);
         });
}

std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, const UpdateRule& rule,
                                           std::size_t replicas, int device) {
  const cuda::OnDevice on_device(device);
  return std::make_unique<cuda::CudaBackend>(schedule, rule, replicas, device);
}

}  // namespace rumor
