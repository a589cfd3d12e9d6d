#include "runtime/group/group_backend.h"

#include <algorithm>

#include "core/util/text.h"

namespace rumor {
namespace {

using Kind = ShareRequest;

template <typename T>
Bytes borrowed(std::span<T> values) {
  return borrow(std::as_bytes(values));
}

void copy_floats(const Bytes& from, std::span<float> to) {
  std::ranges::copy(from.as<float>(), to.begin());
}

// Where one rank's share lies in the whole peer's lists.
struct ShareRanges {
  // The part of a window of the whole flat copy that lies in this share, in the share's own copy.
  Window own_part_of(Window window) const {
    const std::size_t end = flat.offset + flat.count;
    const std::size_t first = std::clamp(window.offset, flat.offset, end);
    return {first - flat.offset, std::clamp(window.offset + window.count, first, end) - first};
  }

  Window tensors;
  Window flat;
  Window codec_states{};
};

template <typename T>
std::span<T> part_of(std::span<T> whole, Window window) {
  return whole.subspan(window.offset, window.count);
}

class GroupBackend final : public Backend {
 public:
  GroupBackend(Group& group, const BackendNeeds& needs, const std::string& peer)
      : group_(group), schedule_(needs.schedule), rule_states_(needs.rule.states.size()) {
    std::size_t tensors = 0;
    std::size_t values = 0;
    for (const Layout& layout : group.shares()) {
      shares_.push_back({{tensors, layout.tensors().size()}, {values, layout.flat_size()}});
      tensors += layout.tensors().size();
      values += layout.flat_size();
    }
    start(needs, peer);
  }

  std::string kernel() const override { return join(kernels_); }
  // Each rank binds its own tensors, and names its own stream.
  void bind(std::span<const TensorView> /*views*/) override {}
  // Even on CPUs, the ranks can go on training while their diffs travel to the first.
  bool queues_passes() const override { return true; }

  bool is_device_busy() override {
    bool is_busy = false;
    group_.ask(Kind::kIsDeviceBusy, {}, [&](std::size_t /*rank*/, ShareMessage& reply) {
      is_busy = reply.take<bool>() || is_busy;
    });
    return is_busy;
  }

  RoundResult run(const RoundPlan& plan) override { return wait_for(queue_run(plan)); }
  RoundResult offer(const OfferPlan& plan) override { return wait_for(queue_offer(plan)); }

  QueuedResult queue_run(const RoundPlan& plan) override {
    group_.ask(Kind::kQueueRun, [&](std::size_t rank, ShareMessage& request) {
      const ShareRanges& share = shares_[rank];
      RoundPlan own = plan;
      own.published_window = share.own_part_of(plan.published_window);
      own.replica_window = share.own_part_of(plan.replica_window);
      own.encoding.key += rank;
      request.add(own).add_array(plan.inputs);
      for (const MixInput& input : plan.inputs) {
        if (input.diff != nullptr) request.add_payload(parts_of(rank, *plan.mix, input));
        if (input.flat != nullptr)
          request.add_bytes(borrowed(std::span(input.flat + share.flat.offset, share.flat.count)));
      }
      return true;
    });
    return queued_.emplace_back(std::make_shared<RoundResult>());
  }

  QueuedResult queue_offer(const OfferPlan& plan) override {
    group_.ask(Kind::kQueueOffer, [&](std::size_t rank, ShareMessage& request) {
      OfferPlan own = plan;
      own.window = shares_[rank].own_part_of(plan.window);
      own.encoding.key += rank;
      request.add(own);
      return true;
    });
    return queued_.emplace_back(std::make_shared<RoundResult>());
  }

  void exchange(const ExchangePlan& plan) override {
    const auto queued = std::ranges::find(queued_, plan.ours, [](auto& it) { return &it->diff; });
    group_.ask(Kind::kExchange, [&](std::size_t rank, ShareMessage& request) {
      request.add(plan, static_cast<std::size_t>(queued - queued_.begin()));
      if (queued == queued_.end())
        request.add_payload(parts_of(rank, plan.slice, {.diff = plan.ours}));
      request.add_payload(parts_of(rank, plan.slice, plan.theirs));
      return true;
    });
  }

  // A window's checksum is the sum of those of its parts.
  void settle() override {
    const std::vector<QueuedResult> results = std::exchange(queued_, {});
    group_.ask(Kind::kSettle, {}, [&](std::size_t rank, ShareMessage& reply) {
      for (const QueuedResult& result : results) {
        std::ranges::move(reply.take_payload(), std::back_inserter(result->diff));
        note_non_finite(rank, reply, result->non_finite);
        result->checksum += reply.take<std::uint64_t>();
        result->has_withheld = reply.take<bool>() || result->has_withheld;
        const auto sums = reply.take_array<std::uint64_t>();
        result->replica_checksums.resize(sums.size());
        for (std::size_t i = 0; i < sums.size(); ++i) result->replica_checksums[i] += sums[i];
      }
    });
  }

  void download_states(States states) override {
    group_.ask(Kind::kDownloadStates, {}, [&](std::size_t rank, ShareMessage& reply) {
      for (const std::span<float> part : states_of(rank, states))
        copy_floats(reply.take_bytes(), part);
    });
  }

  void upload_states(States states) override {
    group_.ask(Kind::kUploadStates, [&](std::size_t rank, ShareMessage& request) {
      for (const std::span<float> part : states_of(rank, states)) request.add_bytes(borrowed(part));
      return true;
    });
  }

  std::optional<std::size_t> find_non_finite() override {
    std::optional<std::size_t> first;
    group_.ask(Kind::kFindNonFinite, {},
               [&](std::size_t rank, ShareMessage& reply) { note_non_finite(rank, reply, first); });
    return first;
  }

  void capture() override { group_.ask(Kind::kCapture); }
  void roll_back() override { group_.ask(Kind::kRollBack); }
  void keep_replicas(std::size_t count) override { tell_all(Kind::kKeepReplicas, count); }
  void copy_published_to(std::size_t index) override { tell_all(Kind::kCopyPublishedTo, index); }
  void clear_replica(std::size_t index) override { tell_all(Kind::kClearReplica, index); }

  // The padding of `out` must stay as it is, so this copies tensor by tensor.
  void read_live(std::span<float> out) override {
    const Layout& layout = schedule_.layout();
    group_.ask(Kind::kReadLive, {}, [&](std::size_t rank, ShareMessage& reply) {
      const Bytes flat = reply.take_bytes();
      for (const TensorInfo& info : part_of(std::span(layout.tensors()), shares_[rank].tensors)) {
        if (info.role != Role::kWeight) continue;
        std::ranges::copy(
            flat.as<float>().subspan(info.flat - shares_[rank].flat.offset, info.count),
            out.subspan(info.flat).begin());
      }
    });
  }

  void read_master(std::size_t tensor, std::span<float> out) override {
    ask_owner(Kind::kReadMaster, tensor, {}, std::as_writable_bytes(out).data());
  }
  void read_tensor(std::size_t tensor, std::byte* out) override {
    ask_owner(Kind::kReadTensor, tensor, {}, out);
  }
  void write_tensor(std::size_t tensor, const std::byte* values) override {
    ask_owner(Kind::kWriteTensor, tensor, borrow({values, schedule_.layout()[tensor].bytes()}));
  }

  void read_published(std::span<float> out, std::size_t offset) override {
    read_flat(Kind::kReadPublished, 0, out, offset);
  }
  void read_replica(std::size_t index, std::span<float> out, std::size_t offset) override {
    read_flat(Kind::kReadReplica, index, out, offset);
  }
  void write_published(std::span<const float> weights) override {
    write_flat(Kind::kWritePublished, 0, weights);
  }
  void write_replica(std::size_t index, std::span<const float> weights) override {
    write_flat(Kind::kWriteReplica, index, weights);
  }

 private:
  void start(const BackendNeeds& needs, const std::string& peer) {
    const UpdateRule& rule = needs.rule;
    Payload options;
    for (const auto& [name, value] : needs.options.shared()) options.push_back(to_bytes(value));
    const auto write = [&](std::size_t rank, ShareMessage& request) {
      request.add_payload(options);
      request.add_array(cat(peer, " rank ", rank)).add(needs.replicas, rule.sends, rule_states_);
      request.add_array(rule.mix).add_array(rule.before_send).add_array(rule.after_send);
      request.add_array(rule.pull_scales);
      return true;
    };
    std::size_t states = 0;
    group_.ask(Kind::kStart, write, [&](std::size_t rank, ShareMessage& reply) {
      const std::string kernel = reply.take_text();
      if (std::ranges::count(kernels_, kernel) == 0) kernels_.push_back(kernel);
      shares_[rank].codec_states = {states, reply.take<std::size_t>()};
      states += shares_[rank].codec_states.count;
    });
  }

  bool owns(std::size_t rank, std::size_t tensor) const {
    return tensor - shares_[rank].tensors.offset < shares_[rank].tensors.count;
  }

  Payload parts_of(std::size_t rank, Slice slice, const MixInput& input) const {
    Payload parts;
    for (std::size_t index = 0; const Segment& segment : schedule_.segments(slice)) {
      const Pieces pieces = input.segment(index++);
      if (owns(rank, segment.blocks[0].tensor))
        parts.push_back(pieces.size() == 1 ? pieces[0] : join_pieces(pieces));
    }
    return parts;
  }

  // A rank's part of the codecs' state, and then its part of each buffer of the update rule.
  std::vector<std::span<float>> states_of(std::size_t rank, States states) const {
    std::vector parts = {part_of(states.of_codecs, shares_[rank].codec_states)};
    for (std::size_t state = 0; state < rule_states_; ++state) {
      parts.push_back(part_of(states.of_rule.subspan(state * schedule_.layout().flat_size()),
                              shares_[rank].flat));
    }
    return parts;
  }

  void note_non_finite(std::size_t rank, ShareMessage& reply,
                       std::optional<std::size_t>& first) const {
    const auto tensor = reply.take<std::optional<std::size_t>>();
    if (tensor && !first) first = shares_[rank].tensors.offset + *tensor;
  }

  void tell_all(Kind kind, std::size_t number) {
    group_.ask(kind, [&](std::size_t /*rank*/, ShareMessage& request) {
      request.add(number);
      return true;
    });
  }

  void ask_owner(Kind kind, std::size_t tensor, const Bytes& values, std::byte* out = nullptr) {
    const auto write = [&](std::size_t rank, ShareMessage& request) {
      request.add(tensor - shares_[rank].tensors.offset).add_bytes(values);
      return owns(rank, tensor);
    };
    group_.ask(kind, write, [&](std::size_t /*rank*/, ShareMessage& reply) {
      if (out != nullptr) std::ranges::copy(reply.take_bytes().as(), out);
    });
  }

  void read_flat(Kind kind, std::size_t replica, std::span<float> out, std::size_t offset) {
    const auto own = [&](std::size_t rank) {
      return shares_[rank].own_part_of({offset, out.size()});
    };
    const auto write = [&](std::size_t rank, ShareMessage& request) {
      request.add(replica, own(rank));
      return own(rank).count > 0;
    };
    group_.ask(kind, write, [&](std::size_t rank, ShareMessage& reply) {
      copy_floats(reply.take_bytes(),
                  out.subspan(shares_[rank].flat.offset + own(rank).offset - offset));
    });
  }

  void write_flat(Kind kind, std::size_t replica, std::span<const float> weights) {
    group_.ask(kind, [&](std::size_t rank, ShareMessage& request) {
      request.add(replica).add_bytes(borrowed(part_of(weights, shares_[rank].flat)));
      return true;
    });
  }

  Group& group_;
  const Schedule& schedule_;
  const std::size_t rule_states_;
  std::vector<ShareRanges> shares_;
  std::vector<std::string> kernels_;
  std::vector<QueuedResult> queued_;
};

}  // namespace

std::unique_ptr<Backend> make_group_backend(Group& group, const BackendNeeds& needs,
                                            const std::string& peer) {
  return std::make_unique<GroupBackend>(group, needs, peer);
}

}  // namespace rumor
