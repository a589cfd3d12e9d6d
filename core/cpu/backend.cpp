#include "core/cpu/backend.h"

#include <algorithm>
#include <atomic>

#include "core/cpu/kernels.h"
#include "core/cpu/loops.h"
#include "core/cpu/strided.h"
#include "core/window_checksum.h"

namespace rumor {
namespace {

template <typename T>
std::span<T> at_least(std::vector<T>& buffer, std::size_t count) {
  if (buffer.size() < count) buffer.resize(count);
  return {buffer.data(), count};
}

// What one thread works in. Each buffer grows to one block, and so stays in cache.
struct Scratch {
  std::vector<float> live;
  std::vector<std::uint16_t> halves;
  std::vector<float> diff;
  std::vector<cpu::Pull> pulls;
  std::vector<std::optional<SegmentReader>> readers;
};

// The least of the tensor numbers that threads report.
class FirstTensor {
 public:
  void report(std::size_t tensor) {
    std::size_t seen = first_;
    while (tensor < seen && !first_.compare_exchange_weak(seen, tensor)) {
    }
  }
  std::optional<std::size_t> get() const {
    return first_ == SIZE_MAX ? std::nullopt : std::optional(first_.load());
  }

 private:
  std::atomic<std::size_t> first_ = SIZE_MAX;
};

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Schedule& schedule, std::size_t replicas, ThreadPool& threads)
      : schedule_(schedule),
        layout_(schedule.layout()),
        threads_(threads),
        published_(zeroed_floats(layout_.flat_size())),
        masters_(layout_.tensors().size()),
        scratch_(threads.size()) {
    keep_replicas(replicas);
    for (const std::size_t tensor : layout_.weights()) {
      if (is_half(layout_[tensor].dtype)) masters_[tensor] = zeroed_floats(layout_[tensor].count);
    }
  }

  std::string kernel() const override { return cpu::simd_target(); }

  void bind(std::span<const TensorView> views) override {
    for (const TensorView& view : views) check_device(view, kHost);
    views_.clear();
    for (const TensorView& view : views) views_.emplace_back(view);
  }

  PassResult run(const Pass& pass) override {
    const auto mixed = pass.mix ? schedule_.segments(*pass.mix) : std::span<const Segment>();
    const auto sent = pass.publish ? schedule_.segments(*pass.publish) : std::span<const Segment>();
    // Two rounds have the same blocks, and then one visit does both jobs, or they have none in
    // common.
    const bool fused = mixed.data() == sent.data();
    Payload diff(sent.size());
    const Turn turn = {pass.key, pass.publish.value_or(0).round, pass.states};
    FirstTensor non_finite;
    threads_.for_each(sent.size() + (fused ? 0 : mixed.size()), [&](auto index, auto thread) {
      Scratch& scratch = scratch_[thread];
      if (index < sent.size()) {
        const auto inputs = fused ? pass.inputs : std::span<const MixInput>();
        diff[index] = publish(sent[index], index, inputs, turn, scratch, non_finite);
      } else {
        mix(mixed[index - sent.size()], index - sent.size(), pass.inputs, scratch);
      }
    });
    PassResult result{std::move(diff), non_finite.get(),
                      checksum(published_, pass.published_window)};
    for (const MixInput& input : pass.inputs) {
      result.replica_checksums.push_back(checksum(replicas_[input.replica], pass.replica_window));
    }
    return result;
  }

  std::optional<std::size_t> find_non_finite() override {
    FirstTensor non_finite;
    for_each_block([&](const Block& block, Scratch& scratch) {
      const auto values = at_least(scratch.diff, block.count);
      read_as_float(block, values, scratch);
      if (!cpu::all_finite(values)) non_finite.report(block.tensor);
    });
    return non_finite.get();
  }

  void capture() override {
    for_each_block([&](const Block& block, Scratch& scratch) {
      read_as_float(block, part(published_, block), scratch);
      if (is_half(dtype(block))) std::ranges::copy(part(published_, block), master(block).begin());
    });
  }

  void roll_back() override {
    for_each_block([&](const Block& block, Scratch& scratch) {
      write_live(block, part(published_, block), scratch);
    });
  }

  void keep_replicas(std::size_t count) override {
    while (replicas_.size() < count) replicas_.push_back(zeroed_floats(layout_.flat_size()));
    replicas_.resize(count);
  }

  void read_live(std::span<float> out) override {
    for_each_block([&](const Block& block, Scratch& scratch) {
      const auto x = out.subspan(block.flat, block.count);
      if (!is_half(dtype(block))) return read_as_float(block, x, scratch);
      std::ranges::copy(master(block), x.begin());
      cpu::absorb(dtype(block), gather(block, scratch.halves), x);
    });
  }

  void read_master(std::size_t tensor, std::span<float> out) override {
    std::ranges::copy(masters_[tensor].as<float>(), out.begin());
  }

  void read_published(std::span<float> out, std::size_t offset) override {
    std::ranges::copy(published_.as<float>().subspan(offset, out.size()), out.begin());
  }

  void write_published(std::span<const float> weights) override {
    std::ranges::copy(weights, published_.as<float>().begin());
  }

  void read_replica(std::size_t replica, std::span<float> out, std::size_t offset) override {
    std::ranges::copy(replicas_[replica].as<float>().subspan(offset, out.size()), out.begin());
  }

  void write_replica(std::size_t replica, std::span<const float> weights) override {
    std::ranges::copy(weights, replicas_[replica].as<float>().begin());
  }

  void read_tensor(std::size_t tensor, std::byte* out) override {
    views_[tensor].gather(0, layout_[tensor].count, out);
  }

  void write_tensor(std::size_t tensor, const std::byte* values) override {
    views_[tensor].scatter(0, layout_[tensor].count, values);
  }

 private:
  static std::span<float> part(const Bytes& flat, const Block& block) {
    return flat.as<float>().subspan(block.flat, block.count);
  }
  static std::uint64_t checksum(const Bytes& flat, Window window) {
    const auto values = flat.as<float>().subspan(window.offset, window.count);
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < values.size(); ++i) sum += checksum_term(i, values[i]);
    return sum;
  }
  std::span<float> master(const Block& block) const {
    return masters_[block.tensor].as<float>().subspan(block.offset, block.count);
  }
  DType dtype(const Block& block) const { return layout_[block.tensor].dtype; }

  template <typename Body>
  void for_each_block(const Body& body) {
    for (std::size_t phase = 0; phase < schedule_.interval(); ++phase) {
      const std::vector<Segment>& segments = schedule_.phases()[phase];
      threads_.for_each(segments.size(), [&](auto index, auto thread) {
        for (const Block& block : segments[index].blocks) body(block, scratch_[thread]);
      });
    }
  }

  // The caller's values of a block: in place if they are packed, else a copy in `buffer`.
  template <typename T>
  T* gather(const Block& block, std::vector<T>& buffer) const {
    const cpu::Strided& view = views_[block.tensor];
    if (std::byte* packed = view.packed()) return reinterpret_cast<T*>(packed) + block.offset;
    view.gather(block.offset, block.count, at_least(buffer, block.count).data());
    return buffer.data();
  }

  void read_as_float(const Block& block, std::span<float> out, Scratch& scratch) const {
    if (is_half(dtype(block))) return cpu::widen(dtype(block), gather(block, scratch.halves), out);
    views_[block.tensor].gather(block.offset, block.count, out.data());
  }

  // A block of x as float32. A change to it counts only after `write_live`.
  std::span<float> open_live(const Block& block, Scratch& scratch) const {
    if (!is_half(dtype(block))) return {gather(block, scratch.live), block.count};
    cpu::absorb(dtype(block), gather(block, scratch.halves), master(block));
    return master(block);
  }

  void write_live(const Block& block, std::span<const float> values, Scratch& scratch) const {
    const cpu::Strided& view = views_[block.tensor];
    if (is_half(dtype(block))) {
      if (values.data() != master(block).data()) std::ranges::copy(values, master(block).begin());
      const auto halves = at_least(scratch.halves, block.count);
      cpu::narrow(dtype(block), values, halves.data());
      view.scatter(block.offset, block.count, halves.data());
    } else if (view.packed() == nullptr ||
               values.data() != reinterpret_cast<float*>(view.packed()) + block.offset) {
      view.scatter(block.offset, block.count, values.data());
    }
  }

  static void open_diffs(const Segment& segment, std::size_t index,
                         std::span<const MixInput> inputs, Scratch& scratch) {
    scratch.pulls.resize(inputs.size());
    scratch.readers.assign(inputs.size(), std::nullopt);
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      scratch.pulls[i].weight = segment.gamma * inputs[i].weight;
      if (inputs[i].diff == nullptr) continue;
      scratch.readers[i].emplace(*segment.codec, segment.blocks.size(),
                                 (*inputs[i].diff)[index].data());
    }
  }

  // Brings the next block of each replica up to date, and points `scratch.pulls` at them.
  void update_replicas(const Block& block, std::span<const MixInput> inputs,
                       Scratch& scratch) const {
    for (std::size_t i = 0; i < inputs.size(); ++i) {
      const auto replica = part(replicas_[inputs[i].replica], block);
      if (scratch.readers[i]) scratch.readers[i]->add_to(replica, block.ahead);
      scratch.pulls[i].replica = replica.data();
    }
  }

  void mix(const Segment& segment, std::size_t index, std::span<const MixInput> inputs,
           Scratch& scratch) const {
    open_diffs(segment, index, inputs, scratch);
    for (const Block& block : segment.blocks) {
      update_replicas(block, inputs, scratch);
      const auto x = open_live(block, scratch);
      cpu::mix(x, part(published_, block).data(), scratch.pulls, block.ahead);
      write_live(block, x, scratch);
    }
  }

  Bytes publish(const Segment& segment, std::size_t index, std::span<const MixInput> inputs,
                const Turn& turn, Scratch& scratch, FirstTensor& non_finite) {
    const BlockCodec& codec = *segment.codec;
    const bool keeps = schedule_.algorithm() == Algorithm::kChoco;
    const Bytes bytes = pool_.take(segment.max_bytes);
    SegmentWriter writer(codec, segment.blocks.size(), bytes.data());
    open_diffs(segment, index, inputs, scratch);
    for (const Block& block : segment.blocks) {
      update_replicas(block, inputs, scratch);
      const auto p = part(published_, block);
      const auto diff = at_least(scratch.diff, block.count);
      const auto x = open_live(block, scratch);
      const bool finite =
          cpu::mix_and_diff(x, keeps, p.data(), scratch.pulls, diff.data(), block.ahead);
      if (!finite) {
        non_finite.report(block.tensor);
        writer.skip();
      } else if (const std::byte* encoded = writer.add_and_remember(diff, block, turn)) {
        codec.decode_add(encoded, p, block.ahead);
      }
      write_live(block, keeps && finite ? x : p, scratch);
    }
    return bytes.slice(0, writer.size());
  }

  const Schedule& schedule_;
  const Layout& layout_;
  ThreadPool& threads_;
  BytesPool pool_;
  std::vector<cpu::Strided> views_;
  Bytes published_;
  std::vector<Bytes> replicas_;
  std::vector<Bytes> masters_;
  std::vector<Scratch> scratch_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Schedule& schedule, std::size_t replicas,
                                          ThreadPool& threads) {
  return std::make_unique<CpuBackend>(schedule, replicas, threads);
}

}  // namespace rumor
