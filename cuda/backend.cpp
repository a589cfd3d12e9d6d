#include "cuda/backend.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/cpu/strided.h"
#include "core/text.h"
#include "cuda/slots.h"

namespace rumor {
namespace cuda {
namespace {

// Weights that are read or written whole pass through this much device memory at a time.
constexpr std::size_t kScratchBytes = 2 * Channel::kBufferBytes;

std::size_t padded(std::size_t bytes) { return bytes + -bytes % sizeof(Slot); }

class CudaBackend final : public Backend {
 public:
  CudaBackend(const Schedule& schedule, std::size_t replicas, int device)
      : schedule_(schedule),
        layout_(schedule.layout()),
        device_(device),
        published_(flat_bytes()),
        master_offsets_(layout_.tensors().size()) {
    std::size_t range_bytes = 0;
    for (std::size_t round = 0; round < schedule.interval(); ++round) {
      const Slots& slots =
          phases_.emplace_back(schedule.codec(), schedule.segments(round), channel_, stream_);
      diff_bytes_ = std::max(diff_bytes_, slots.bytes());
      range_bytes = std::max(range_bytes, slots.range_bytes());
    }
    ranges_ = Memory(range_bytes);

    std::size_t master_bytes = 0;
    for (const std::size_t tensor : layout_.weights()) {
      master_offsets_[tensor] = master_bytes;
      if (is_half(layout_[tensor].dtype))
        master_bytes += padded(layout_[tensor].count * sizeof(float));
    }
    masters_ = Memory(master_bytes);
    for (const Memory* memory : {&published_, &scratch_}) clear(memory->get(), memory->size());
    resize(replicas);
  }

  std::string kernel() const override { return device_name(device_); }

  void use_stream(void* stream) override { stream_ = static_cast<cudaStream_t>(stream); }

  void bind(std::span<const TensorView> views) override {
    for (const TensorView& view : views) {
      if (view.device != kHost || view.role == Role::kWeight) check_device(view, device_);
    }
    std::vector<Strided> strided(views.begin(), views.end());
    std::vector<bool> on_host;
    for (const TensorView& view : views) on_host.push_back(view.device == kHost);
    if (strided == views_ && on_host == on_host_) return;
    views_ = std::move(strided);
    on_host_ = std::move(on_host);
    upload_tensors();
  }

  PassResult run(const Pass& pass) override {
    const OnDevice on_device(device_);
    const Slots* mixed = pass.mix ? &phase(*pass.mix) : nullptr;
    const Slots* sent = pass.publish ? &phase(*pass.publish) : nullptr;
    const auto degree = static_cast<std::uint32_t>(pass.inputs.size());
    if (mixed != nullptr) upload_diffs(*mixed, pass.inputs);

    Round round = {.tensors = tensors_.get<Tensor>(),
                   .fused = mixed == sent,
                   .neighbours = incoming_.get<Neighbour>(),
                   .degree = degree,
                   .published = published(),
                   .diff = outgoing_.get() + sum_bytes_};
    if (sent != nullptr) round.sent = sent->tiles();
    if (sent != nullptr && sent->range_bytes() > 0) round.ranges = ranges_.get<std::uint32_t>();
    if (mixed != nullptr && !round.fused) round.mixed = mixed->tiles();
    launch_round(phases_[0].bits(), round, stream_);
    launch_audit({published() + pass.published_window.offset, pass.published_window.count,
                  round.neighbours, degree, pass.replica_window.offset, pass.replica_window.count,
                  outgoing_.get<unsigned long long>()},
                 stream_);
    return download_result(pass, sent);
  }

  std::optional<std::size_t> find_non_finite() override {
    const OnDevice on_device(device_);
    std::uint32_t found = 0;
    clear(scratch_.get(), sizeof found);
    sweep({.job = Sweep::kFindNonFinite, .found = scratch_.get<std::uint32_t>()});
    channel_.download(&found, scratch_.get(), sizeof found, stream_);
    return found == 0 ? std::nullopt : std::optional<std::size_t>(~found);
  }

  void capture() override { sweep_published(Sweep::kCapture); }
  void roll_back() override { sweep_published(Sweep::kRestore); }

  void keep_replicas(std::size_t count) override {
    if (count != replicas_.size()) resize(count);
  }

  void read_live(std::span<float> out) override {
    const OnDevice on_device(device_);
    for (const Slots& slots : phases_) {
      for (std::size_t first = 0; first < slots.host_tiles().size();) {
        first = read_live_tiles(slots, first, out);
      }
    }
  }

  void read_master(std::size_t tensor, std::span<float> out) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), masters_.get() + master_offsets_[tensor], out.size_bytes(),
                      stream_);
  }

  void read_published(std::span<float> out) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), published(), flat_bytes(), stream_);
  }

  void write_published(std::span<const float> weights) override { upload(published(), weights); }

  void read_replica(std::size_t index, std::span<float> out) override {
    const OnDevice on_device(device_);
    channel_.download(out.data(), replica(index), flat_bytes(), stream_);
  }

  void write_replica(std::size_t index, std::span<const float> weights) override {
    upload(replica(index), weights);
  }

  void read_tensor(std::size_t tensor, std::byte* out) override {
    if (on_host_[tensor]) return views_[tensor].gather(0, layout_[tensor].count, out);
    in_pieces(tensor, false, [&](const Gather& piece, std::size_t offset, std::size_t bytes) {
      if (piece.tensor != nullptr) launch_gather(piece, stream_);
      channel_.download(out + offset, piece.packed, bytes, stream_);
    });
  }

  void write_tensor(std::size_t tensor, const std::byte* values) override {
    if (on_host_[tensor]) return views_[tensor].scatter(0, layout_[tensor].count, values);
    in_pieces(tensor, true, [&](const Gather& piece, std::size_t offset, std::size_t bytes) {
      // The caller's earlier kernels may still be using the tensor.
      channel_.follow(stream_);
      channel_.upload(piece.packed, values + offset, bytes, stream_);
      if (piece.tensor != nullptr) launch_gather(piece, stream_);
      finish();
    });
  }

 private:
  using Strided = cpu::Strided;

  std::size_t flat_bytes() const { return layout_.flat_size() * sizeof(float); }
  float* published() const { return published_.get<float>(); }
  float* replica(std::size_t index) const { return replicas_[index].get<float>(); }
  const Slots& phase(std::uint64_t round) const { return phases_[round % phases_.size()]; }

  void clear(void* memory, std::size_t bytes) {
    if (bytes > 0) check(cudaMemsetAsync(memory, 0, bytes, stream_), "clear memory");
  }

  // Waits for our work on the caller's stream. The next call may come with another stream.
  void finish() {
    channel_.follow(stream_);
    channel_.wait();
  }

  void resize(std::size_t replicas) {
    const OnDevice on_device(device_);
    while (replicas_.size() < replicas)
      clear(replicas_.emplace_back(flat_bytes()).get(), flat_bytes());
    replicas_.resize(replicas);
    neighbour_bytes_ = padded(replicas * sizeof(Neighbour));
    sum_bytes_ = padded((1 + replicas) * sizeof(std::uint64_t));
    incoming_ = Memory(neighbour_bytes_ + replicas * diff_bytes_);
    outgoing_ = Memory(sum_bytes_ + diff_bytes_);
    clear(outgoing_.get(), outgoing_.size());
    finish();
  }

  void upload(float* flat, std::span<const float> weights) {
    const OnDevice on_device(device_);
    channel_.upload(flat, weights.data(), flat_bytes(), stream_);
    finish();
  }

  // The table holds a Tensor a tensor, then the axes of those with gaps.
  void upload_tensors() {
    const OnDevice on_device(device_);
    std::size_t bytes = views_.size() * sizeof(Tensor);
    for (const Strided& view : views_) bytes += view.axes().size() * sizeof(Axis);
    if (bytes > tensors_.size()) tensors_ = Memory(bytes);

    channel_.begin_upload(tensors_.get());
    const auto* axes = reinterpret_cast<const Axis*>(tensors_.get<Tensor>() + views_.size());
    for (std::size_t index = 0; index < views_.size(); ++index) {
      const DType dtype = layout_[index].dtype;
      const Tensor tensor = {views_[index].data(),
                             reinterpret_cast<float*>(masters_.get() + master_offsets_[index]),
                             axes,
                             static_cast<std::uint32_t>(views_[index].axes().size()),
                             static_cast<std::uint32_t>(size_of(dtype)),
                             dtype};
      channel_.put(&tensor, sizeof tensor);
      axes += tensor.axis_count;
    }
    for (const Strided& view : views_) {
      for (const auto& [size, stride] : view.axes()) {
        const Axis axis = {size, stride};
        channel_.put(&axis, sizeof axis);
      }
    }
    channel_.end_upload(stream_);
    channel_.wait();
  }

  // It does not wait for the caller's stream, so it overlaps a backward pass that is still running.
  void upload_diffs(const Slots& slots, std::span<const MixInput> inputs) {
    channel_.begin_upload(incoming_.get());
    const std::byte* next = incoming_.get() + neighbour_bytes_;
    for (const MixInput& input : inputs) {
      const Neighbour neighbour = {replica(input.replica), input.diff ? next : nullptr,
                                   input.weight};
      channel_.put(&neighbour, sizeof neighbour);
      if (input.diff != nullptr) next += slots.bytes();
    }
    channel_.put(nullptr, neighbour_bytes_ - inputs.size() * sizeof(Neighbour));
    for (const MixInput& input : inputs) {
      for (std::size_t part = 0; input.diff != nullptr && part < input.diff->size(); ++part) {
        slots.put(channel_, part, (*input.diff)[part].data());
      }
    }
    channel_.end_upload(stream_);
  }

  PassResult download_result(const Pass& pass, const Slots* sent) {
    PassResult result{.replica_checksums = std::vector<std::uint64_t>(pass.inputs.size())};
    channel_.begin_download(outgoing_.get(), sum_bytes_ + (sent ? sent->bytes() : 0), stream_);
    channel_.take(&result.checksum, sizeof result.checksum);
    channel_.take(result.replica_checksums.data(), pass.inputs.size() * sizeof(std::uint64_t));
    channel_.take(nullptr, sum_bytes_ - (1 + pass.inputs.size()) * sizeof(std::uint64_t));
    if (sent == nullptr) return result;

    std::optional<Block> non_finite;
    for (const Segment& segment : schedule_.segments(*pass.publish)) {
      const Bytes part = pool_.take(segment.max_bytes);
      const std::size_t size = sent->take(channel_, result.diff.size(), part.data(), non_finite);
      result.diff.push_back(part.slice(0, size));
    }
    if (non_finite) result.non_finite = non_finite->tensor;
    return result;
  }

  void sweep(Sweep job) {
    job.tensors = tensors_.get<Tensor>();
    for (const Slots& slots : phases_) {
      job.tiles = slots.tiles();
      launch_sweep(job, stream_);
    }
  }

  void sweep_published(Sweep::Job job) {
    const OnDevice on_device(device_);
    sweep({.job = job, .flat = published()});
    finish();
  }

  // Reads as many tiles from `first` on as the scratch memory spans, and returns the next one.
  std::size_t read_live_tiles(const Slots& slots, std::size_t first, std::span<float> out) {
    const std::vector<Tile>& tiles = slots.host_tiles();
    const std::size_t start = tiles[first].flat;
    const auto reach = [&](std::size_t index) {
      return (tiles[index].flat + tiles[index].count - start) * sizeof(float);
    };
    std::size_t end = first + 1;
    while (end < tiles.size() && reach(end) <= scratch_.size()) ++end;
    launch_sweep({Sweep::kRead,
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

  // Calls `copy(piece, offset in bytes, bytes)` over a tensor. A packed one is a single piece that
  // needs no kernel; another passes through the scratch memory.
  template <typename Copy>
  void in_pieces(std::size_t tensor, bool to_tensor, const Copy& copy) {
    const OnDevice on_device(device_);
    const TensorInfo& info = layout_[tensor];
    if (std::byte* packed = views_[tensor].packed())
      return copy({.packed = packed}, 0, info.bytes());
    const std::size_t item = size_of(info.dtype);
    for (std::size_t done = 0; done < info.count; done += scratch_.size() / item) {
      const std::size_t count = std::min(scratch_.size() / item, info.count - done);
      copy({tensors_.get<Tensor>() + tensor, done, count, scratch_.get(), to_tensor}, done * item,
           count * item);
    }
  }

  const Schedule& schedule_;
  const Layout& layout_;
  const int device_;
  std::size_t diff_bytes_ = 0;
  std::size_t neighbour_bytes_ = 0;
  std::size_t sum_bytes_ = 0;
  cudaStream_t stream_ = nullptr;
  Memory published_;
  std::vector<Memory> replicas_;
  Memory masters_;
  Memory incoming_;  // A Neighbour an input, then their diffs.
  Memory outgoing_;  // The checksums, then our diff.
  Memory ranges_;
  Memory tensors_;
  Memory scratch_{kScratchBytes};
  std::vector<std::size_t> master_offsets_;
  std::vector<Slots> phases_;
  std::vector<Strided> views_;
  std::vector<bool> on_host_;
  BytesPool pool_;
  Channel channel_;  // Last, so that its copies end before the memory does.
};

}  // namespace
}  // namespace cuda

std::unique_ptr<Backend> make_cuda_backend(const Schedule& schedule, std::size_t replicas,
                                           int device) {
  const cuda::OnDevice on_device(device);
  return std::make_unique<cuda::CudaBackend>(schedule, replicas, device);
}

}  // namespace rumor
