// The Backend interface, one value at a time.

#include <sys/mman.h>

#include <algorithm>
#include <cmath>

#include "core/backend/cpu/strided.h"
#include "core/backend/window_checksum.h"
#include "core/tensor/half.h"
#include "tests/conformance/target.h"

namespace rumor::conformance {
namespace {

using Flat = std::vector<float>;

class ScalarBackend final : public Backend {
 public:
  ScalarBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas)
      : schedule_(schedule),
        rule_(std::move(rule)),
        layout_(schedule.layout()),
        master_(layout_.flat_size()),
        p_(master_),
        r_(replicas, master_) {}

  std::string kernel() const override { return "scalar"; }
  void bind(std::span<const TensorView> views) override {
    views_ = std::vector<cpu::Strided>(views.begin(), views.end());
  }

  RoundResult run(const RoundPlan& plan) override {
    Flat x(p_.size());
    read_live(x);
    RoundResult result;
    if (plan.mix) mix(plan, x);
    if (plan.publish) {
      for (const Segment& segment : schedule_.segments(*plan.publish))
        publish(segment, plan, x, result);
    }
    for (const auto& round : {plan.mix, plan.publish}) {
      if (round)
        for_values(*round, [&](std::size_t tensor, std::size_t at) { set(tensor, at, x[at]); });
    }
    result.checksum = checksum(p_, plan.published_window);
    for (const MixInput& input : plan.inputs) {
      result.replica_checksums.push_back(checksum(r_[input.replica], plan.replica_window));
    }
    return result;
  }

  RoundResult offer(const OfferPlan& plan) override {
    Flat x(p_.size());
    read_live(x);
    RoundResult result;
    for (const Segment& segment : schedule_.segments(plan.slice)) {
      for (const Block& block : segment.blocks) take_outer_step(block, plan, x, result);
      if (!plan.reference) continue;
      const Bytes bytes(segment.max_bytes);
      SegmentWriter writer(*segment.codec, segment.blocks.size(), bytes.data());
      for (const Block& block : segment.blocks) {
        Flat diff(block.count);
        for (std::size_t i = 0; i < diff.size(); ++i)
          diff[i] = p_[block.flat + i] - r_[*plan.reference][block.flat + i];
        writer.add(diff, block.context(plan.encoding, *segment.codec));
      }
      result.diff.push_back(bytes.slice(0, writer.size()));
    }
    for_values(plan.slice, [&](std::size_t tensor, std::size_t at) { set(tensor, at, x[at]); });
    if (plan.reference) result.checksum = checksum(r_[*plan.reference], plan.window);
    return result;
  }

  void exchange(const ExchangePlan& plan) override {
    Flat x(p_.size());
    Flat ours(x);
    Flat theirs(x);
    read_live(x);
    add_diff(schedule_, plan.slice, *plan.ours, ours);
    add_diff(schedule_, plan.slice, whole_diff(plan.slice, plan.theirs), theirs);
    for_values(plan.slice, [&](std::size_t tensor, std::size_t at) {
      r_[plan.reference][at] += 0.5F * (ours[at] + theirs[at]);
      if (plan.weight != 0) {
        const float pull = plan.weight * (theirs[at] - ours[at]);
        x[at] += pull;
        p_[at] += pull;
        plan.rule_states[at] += plan.momentum_share * pull;
      }
      set(tensor, at, x[at]);
    });
  }

  std::optional<std::size_t> find_non_finite() override {
    std::optional<std::size_t> found;
    for_all([&](std::size_t tensor, std::size_t at) {
      if (!std::isfinite(seen(tensor, at))) found = std::min(tensor, found.value_or(tensor));
    });
    return found;
  }

  void capture() override {
    for_all([&](std::size_t tensor, std::size_t at) { p_[at] = master_[at] = seen(tensor, at); });
  }
  void roll_back() override {
    for_all([&](std::size_t tensor, std::size_t at) { set(tensor, at, p_[at]); });
  }
  void keep_replicas(std::size_t count) override {
    r_.resize(count, std::vector<float>(p_.size()));
  }

  void read_live(std::span<float> out) override {
    for_all([&](std::size_t tensor, std::size_t at) {
      const DType dtype = layout_[tensor].dtype;
      out[at] = seen(tensor, at);
      if (is_half(dtype))
        out[at] = master_[at] + (out[at] - widen(dtype, narrow(dtype, master_[at])));
    });
  }
  void read_master(std::size_t tensor, std::span<float> out) override {
    std::copy_n(master_.data() + layout_[tensor].flat, out.size(), out.begin());
  }
  void read_published(std::span<float> out, std::size_t offset) override {
    std::copy_n(p_.data() + offset, out.size(), out.begin());
  }
  void write_published(std::span<const float> weights) override {
    p_.assign(weights.begin(), weights.end());
  }
  void read_replica(std::size_t replica, std::span<float> out, std::size_t offset) override {
    std::copy_n(r_[replica].data() + offset, out.size(), out.begin());
  }
  void write_replica(std::size_t replica, std::span<const float> weights) override {
    r_[replica].assign(weights.begin(), weights.end());
  }
  void copy_published_to(std::size_t replica) override { r_[replica] = p_; }
  void clear_replica(std::size_t replica) override { r_[replica] = Flat(p_.size()); }
  void read_tensor(std::size_t tensor, std::byte* out) override {
    views_[tensor].gather(0, layout_[tensor].count, out);
  }
  void write_tensor(std::size_t tensor, const std::byte* values) override {
    views_[tensor].scatter(0, layout_[tensor].count, values);
  }

 private:
  static float widen(DType dtype, std::uint16_t bits) {
    return dtype == DType::kFloat16 ? Float16::widen(bits) : BFloat16::widen(bits);
  }
  static std::uint16_t narrow(DType dtype, float value) {
    return dtype == DType::kFloat16 ? weight_of<Float16>(value) : weight_of<BFloat16>(value);
  }
  static std::uint64_t checksum(const Flat& flat, Window window) {
    std::uint64_t sum = 0;
    for (std::size_t i = 0; i < window.count; ++i) sum += checksum_term(i, flat[window.offset + i]);
    return sum;
  }

  // These call `body(tensor, position in a flat copy)`.
  template <typename Body>
  void for_values(Slice round, const Body& body) const {
    for (const Segment& segment : schedule_.segments(round)) {
      for (const Block& block : segment.blocks) {
        for (std::size_t i = 0; i < block.count; ++i) body(block.tensor, block.flat + i);
      }
    }
  }
  template <typename Body>
  void for_all(const Body& body) const {
    for (const std::size_t tensor : layout_.weights()) {
      for (std::size_t i = 0; i < layout_[tensor].count; ++i)
        body(tensor, layout_[tensor].flat + i);
    }
  }

  float seen(std::size_t tensor, std::size_t at) const {
    const TensorInfo& info = layout_[tensor];
    float single = 0;
    std::uint16_t half = 0;
    views_[tensor].gather(at - info.flat, 1,
                          is_half(info.dtype) ? static_cast<void*>(&half) : &single);
    return is_half(info.dtype) ? widen(info.dtype, half) : single;
  }

  void set(std::size_t tensor, std::size_t at, float value) {
    const TensorInfo& info = layout_[tensor];
    const std::uint16_t half = narrow(info.dtype, master_[at] = value);
    views_[tensor].scatter(at - info.flat, 1,
                           is_half(info.dtype) ? static_cast<const void*>(&half) : &value);
  }

  // Runs operations on the value at one position.
  void run_ops(const std::vector<BlockOp>& ops, const RoundPlan& plan, std::size_t at, Flat& x,
               float pull = 0) {
    const auto value = [&](Operand it) -> float& {
      if (it.array >= kFirstState)
        return plan.rule_states[(it.array - kFirstState) * p_.size() + at];
      if (it.array == kPull.array) return pull;
      return it.array == kLive.array ? x[at] : p_[at];
    };
    for (const auto& [target, first, second] : ops) {
      const float term = first.factor * value(first);
      value(target) = second ? term + second->factor * value(*second) : term;
    }
  }

  Payload whole_diff(Slice slice, const MixInput& input) const {
    Payload whole(schedule_.segments(slice).size());
    for (std::size_t i = 0; i < whole.size(); ++i) whole[i] = join_pieces(input.segment(i));
    return whole;
  }

  void take_outer_step(const Block& block, const OfferPlan& plan, Flat& x, RoundResult& result) {
    if (!plan.step) return;
    bool jumps = false;
    for (std::size_t at = block.flat; at < block.flat + block.count; ++at) {
      jumps = jumps || std::abs(x[at] - p_[at]) > plan.jump_limit;
      if (std::abs(x[at] - p_[at]) <= kValueLimit) continue;
      result.non_finite = std::min(block.tensor, result.non_finite.value_or(SIZE_MAX));
      return;
    }
    result.has_withheld = result.has_withheld || jumps;
    for (std::size_t at = block.flat; !jumps && at < block.flat + block.count; ++at) {
      float& momentum = plan.rule_states[at];
      const float progress = x[at] - p_[at];
      p_[at] = x[at] += plan.step->progress_gain * progress + plan.step->momentum_gain * momentum;
      momentum = plan.step->decay * momentum + progress;
    }
  }

  void mix(const RoundPlan& plan, Flat& x) {
    const Slice round = *plan.mix;
    const std::span<const MixInput> inputs = plan.inputs;
    for (const MixInput& input : inputs) {
      if (input.diff != nullptr)
        add_diff(schedule_, round, whole_diff(round, input), r_[input.replica]);
    }
    for (const Segment& segment : schedule_.segments(round)) {
      for (const Block& block : segment.blocks) {
        for (std::size_t at = block.flat; at < block.flat + block.count; ++at) {
          float sum = 0;
          for (const MixInput& it : inputs)
            sum += rule_.pull_scale(segment) * it.weight * (r_[it.replica][at] - p_[at]);
          run_ops(rule_.mix, plan, at, x, sum);
        }
      }
    }
  }

  void publish(const Segment& segment, const RoundPlan& plan, Flat& x, RoundResult& result) {
    const BlockCodec& codec = *segment.codec;
    const Bytes bytes(segment.max_bytes);
    SegmentWriter writer(codec, segment.blocks.size(), bytes.data());
    for (const Block& block : segment.blocks) {
      const std::span p(&p_[block.flat], block.count);
      Flat diff(block.count);
      bool finite = true;
      for (std::size_t i = 0; i < diff.size(); ++i) {
        run_ops(rule_.before_send, plan, block.flat + i, x);
        // A block that is not mixed still gets its empty sum, which turns -0 into 0.
        diff[i] = (x[block.flat + i] += 0.0F) - p[i];
        finite = finite && std::isfinite(p[i] + diff[i]);
      }
      if (finite &&
          std::ranges::any_of(diff, [&](float it) { return std::abs(it) > plan.jump_limit; })) {
        writer.skip();
        result.has_withheld = true;
        std::ranges::transform(p, diff, &x[block.flat], std::plus());
        continue;
      }
      if (!finite) {
        writer.skip();
        result.non_finite = std::min(block.tensor, result.non_finite.value_or(SIZE_MAX));
      } else if (const std::byte* encoded = writer.add_and_remember(diff, block, plan.encoding)) {
        codec.decode_add(encoded, p, 0);
      }
      for (std::size_t at = block.flat; at < block.flat + block.count; ++at) {
        if (finite) run_ops(rule_.after_send, plan, at, x);
        if (!finite) x[at] = p_[at];
      }
    }
    result.diff.push_back(bytes.slice(0, writer.size()));
  }

  const Schedule& schedule_;
  const UpdateRule rule_;
  const Layout& layout_;
  std::vector<cpu::Strided> views_;
  Flat master_;
  Flat p_;
  std::vector<Flat> r_;
};

class ScalarTarget final : public HostTarget {
  std::unique_ptr<Backend> make_backend(const Schedule& schedule, const UpdateRule& rule,
                                        std::size_t replicas) override {
    return std::make_unique<ScalarBackend>(schedule, rule, replicas);
  }
};

}  // namespace

HostTarget::~HostTarget() {
  for (const auto& mapping : mappings_) munmap(mapping.data(), mapping.size());
}

// Only the pages that are touched take memory.
std::byte* HostTarget::allocate(std::size_t bytes) {
  void* memory = mmap(nullptr, bytes + 1, PROT_READ | PROT_WRITE,
                      MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (memory == MAP_FAILED) throw std::bad_alloc();
  return mappings_.emplace_back(static_cast<std::byte*>(memory), bytes + 1).data();
}

void HostTarget::write(std::byte* to, std::span<const std::byte> bytes) {
  std::ranges::copy(bytes, to);
}

std::unique_ptr<Target> make_scalar_target() { return std::make_unique<ScalarTarget>(); }

}  // namespace rumor::conformance
