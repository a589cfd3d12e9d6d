#include "core/backend/cpu/backend.h"

#include <algorithm>

#include "core/backend/cpu/block_kernel.h"
#include "core/backend/cpu/loops.h"
#include "core/backend/cpu/turn_kernel.h"
#include "core/backend/window_checksum.h"

namespace rumor {
namespace {

using cpu::BlockKernel;
using cpu::Copies;

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas, ThreadPool& threads)
      : schedule_(schedule),
        rule_(std::move(rule)),
        layout_(schedule.layout()),
        threads_(threads),
        copies_{cpu::LiveWeights(layout_), make_copy(0)},
        kernels_(threads.size(), BlockKernel(copies_, rule_)),
        turn_kernels_(threads.size(), cpu::TurnKernel(copies_)) {
    keep_replicas(replicas);
  }

  std::string kernel() const override { return cpu::simd_target(); }

  void bind(std::span<const TensorView> views) override { copies_.live.bind(views); }

  RoundResult run(const RoundPlan& plan) override {
    const auto mixed = plan.mix ? schedule_.segments(*plan.mix) : std::span<const Segment>();
    const auto sent = plan.publish ? schedule_.segments(*plan.publish) : std::span<const Segment>();
    // Two rounds have either the same blocks or none in common. With the same blocks, one visit
    // both mixes and publishes.
    const bool fused = mixed.data() == sent.data();
    RoundResult result{Payload(sent.size()), std::nullopt};
    threads_.for_each(sent.size() + (fused ? 0 : mixed.size()), [&](auto index, auto thread) {
      BlockKernel& kernel = kernels_[thread];
      if (index >= sent.size()) {
        return kernel.mix(mixed[index - sent.size()], index - sent.size(), plan);
      }
      const Bytes room = pool_.take(sent[index].max_bytes);
      result.diff[index] =
          room.slice(0, kernel.publish(sent[index], index, plan, fused, room.data()));
    });
    for (BlockKernel& kernel : kernels_) {
      keep_first(result.non_finite, kernel.take_non_finite());
      result.has_withheld = kernel.take_has_withheld() || result.has_withheld;
    }
    result.checksum = checksum(copies_.published, plan.published_window);
    if (!rule_.keeps_replicas()) return result;
    for (const MixInput& input : plan.inputs) {
      result.replica_checksums.push_back(
          checksum(copies_.replicas[input.replica], plan.replica_window));
    }
    return result;
  }

  Payload predict_diff(const RoundPlan& plan, std::size_t parts) override {
    if (!rule_.has_fused_kernels()) return {};
    const auto sent = schedule_.segments(*plan.publish);
    Payload head(parts);
    threads_.for_each(parts, [&](auto index, auto thread) {
      const Bytes room = pool_.take(sent[index].max_bytes);
      head[index] =
          room.slice(0, kernels_[thread].predict_diff(sent[index], index, plan, room.data()));
    });
    return head;
  }

  RoundResult offer(const OfferPlan& plan) override {
    const auto segments = schedule_.segments(plan.slice);
    RoundResult result{Payload(plan.reference ? segments.size() : 0), std::nullopt};
    std::vector<RoundResult> found(turn_kernels_.size());
    threads_.for_each(segments.size(), [&](auto index, auto thread) {
      const Bytes room = plan.reference ? pool_.take(segments[index].max_bytes) : Bytes();
      const std::size_t size =
          turn_kernels_[thread].offer(segments[index], plan, room.data(), found[thread]);
      if (plan.reference) result.diff[index] = room.slice(0, size);
    });
    for (const RoundResult& it : found) {
      keep_first(result.non_finite, it.non_finite);
      result.has_withheld = result.has_withheld || it.has_withheld;
    }
    if (plan.reference) result.checksum = checksum(copies_.replicas[*plan.reference], plan.window);
    return result;
  }

  void exchange(const ExchangePlan& plan) override {
    const auto segments = schedule_.segments(plan.slice);
    threads_.for_each(segments.size(), [&](auto index, auto thread) {
      turn_kernels_[thread].exchange(segments[index], index, plan);
    });
  }

  std::optional<std::size_t> find_non_finite() override {
    std::vector<std::optional<std::size_t>> found(kernels_.size());
    for_each_block([&](const Block& block, BlockKernel& kernel) {
      const auto values = kernel.room(block.count);
      copies_.live.copy_seen(block, values, kernel.buffers());
      if (!cpu::all_finite(values)) keep_first(found[&kernel - kernels_.data()], block.tensor);
    });
    for (const auto& tensor : found) keep_first(found[0], tensor);
    return found[0];
  }

  void capture() override {
    for_each_block([&](const Block& block, BlockKernel& kernel) {
      copies_.live.copy_seen(block, Copies::part(copies_.published, block), kernel.buffers());
      copies_.live.set_master(block, Copies::part(copies_.published, block));
    });
  }

  void roll_back() override {
    for_each_block([&](const Block& block, BlockKernel& kernel) {
      copies_.live.write(block, Copies::part(copies_.published, block), kernel.buffers());
    });
  }

  void keep_replicas(std::size_t count) override {
    std::vector<Bytes>& replicas = copies_.replicas;
    try {
      while (replicas.size() < count) replicas.push_back(make_copy(1 + replicas.size()));
    } catch (const std::bad_alloc&) {
      throw OutOfMemory("there is no memory for another copy of the weights.");
    }
    replicas.resize(count);
  }

  void read_live(std::span<float> out) override {
    for_each_block([&](const Block& block, BlockKernel& kernel) {
      copies_.live.copy(block, out.subspan(block.flat, block.count), kernel.buffers());
    });
  }

  void read_master(std::size_t tensor, std::span<float> out) override {
    std::ranges::copy(copies_.live.master(tensor), out.begin());
  }

  void read_published(std::span<float> out, std::size_t offset) override {
    std::ranges::copy(copies_.published.as<float>().subspan(offset, out.size()), out.begin());
  }

  void write_published(std::span<const float> weights) override {
    std::ranges::copy(weights, copies_.published.as<float>().begin());
  }

  void read_replica(std::size_t replica, std::span<float> out, std::size_t offset) override {
    std::ranges::copy(copies_.replicas[replica].as<float>().subspan(offset, out.size()),
                      out.begin());
  }

  void write_replica(std::size_t replica, std::span<const float> weights) override {
    std::ranges::copy(weights, copies_.replicas[replica].as<float>().begin());
  }

  void copy_published_to(std::size_t replica) override {
    write_replica(replica, copies_.published.as<float>());
  }

  void clear_replica(std::size_t replica) override {
    std::ranges::fill(copies_.replicas[replica].as<float>(), 0.0F);
  }

  void read_tensor(std::size_t tensor, std::byte* out) override {
    copies_.live.view(tensor).gather(0, layout_[tensor].count, out);
  }

  void write_tensor(std::size_t tensor, const std::byte* values) override {
    copies_.live.view(tensor).scatter(0, layout_[tensor].count, values);
  }

 private:
  // A pass reads all copies side by side. If each began on a page boundary, they would compete for
  // the same cache sets, so each gets a different offset.
  Bytes make_copy(std::size_t number) const {
    const std::size_t lead = (1 + number % 8) * 1232;
    return zeroed_floats(lead + layout_.flat_size())
        .slice(lead * sizeof(float), layout_.flat_size() * sizeof(float));
  }

  static void keep_first(std::optional<std::size_t>& first, std::optional<std::size_t> tensor) {
    if (tensor && (!first || *tensor < *first)) first = tensor;
  }

  static std::uint64_t checksum(const Bytes& flat, Window window) {
    return window_checksum(flat.as<float>().subspan(window.offset, window.count));
  }

  template <typename Body>
  void for_each_block(const Body& body) {
    for (std::size_t phase = 0; phase < schedule_.interval(); ++phase) {
      const std::vector<Segment>& segments = schedule_.phases()[phase];
      threads_.for_each(segments.size(), [&](auto index, auto thread) {
        for (const Block& block : segments[index].blocks) body(block, kernels_[thread]);
      });
    }
  }

  const Schedule& schedule_;
  const UpdateRule rule_;
  const Layout& layout_;
  ThreadPool& threads_;
  BytesPool pool_;
  Copies copies_;
  std::vector<BlockKernel> kernels_;
  std::vector<cpu::TurnKernel> turn_kernels_;
};

}  // namespace

std::unique_ptr<Backend> make_cpu_backend(const Schedule& schedule, const UpdateRule& rule,
                                          std::size_t replicas, ThreadPool& threads) {
  return std::make_unique<CpuBackend>(schedule, rule, replicas, threads);
}

}  // namespace rumor
