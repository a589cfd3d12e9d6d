#pragma once

#include <algorithm>

#include "core/util/random.h"
#include "core/util/text.h"
#include "tests/conformance/target.h"

namespace rumor::conformance {

using Raw = std::vector<std::byte>;
using Flat = std::vector<float>;

inline constexpr DType kF32 = DType::kFloat32;
inline constexpr DType kF16 = DType::kFloat16;
inline constexpr DType kBF16 = DType::kBFloat16;

// A tensor, and the storage that it is a view of.
struct Spec {
  DType dtype;
  std::vector<std::int64_t> shape;
  std::vector<std::int64_t> strides{};
  std::size_t start = 0;    // In its storage, in values.
  std::size_t storage = 0;  // 0 for `start` and its values, with some to spare.
  Role role = Role::kWeight;
};

// All that a back end has shown, in order, with where it came from.
using Trace = std::vector<std::pair<std::string, Raw>>;

template <typename Values>
Raw raw(const Values& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

inline Flat noise(std::size_t count, Random& random, double scale = 1) {
  Flat values(count);
  for (float& value : values) value = static_cast<float>((2 * random.uniform() - 1) * scale);
  return values;
}

// One peer on a target. Its neighbours send it diffs of noise.
class Run {
 public:
  Run(Target& target, std::vector<Spec> specs, const Method& method, std::size_t interval,
      std::size_t degree)
      : target_(target),
        specs_(std::move(specs)),
        views_(allocate()),
        schedule_(Layout(views_), method.codecs, interval),
        states_(schedule_.state_size()),
        rule_states_(method.rule.states.size() * schedule_.layout().flat_size()),
        backend_(target.make_backend(schedule_, method.rule, degree)),
        degree_(degree) {
    backend_->bind(views_);
    fill(1);
    backend_->capture();
    for (std::size_t j = 0; j < degree; ++j) backend_->write_replica(j, flat_noise());
  }

  // As when neighbours come and go. The replicas that stay must keep their values.
  void set_degree(std::size_t degree) {
    backend_->keep_replicas(degree);
    for (std::size_t j = degree_; j < degree; ++j) backend_->write_replica(j, flat_noise());
    degree_ = degree;
  }

  Backend& backend() { return *backend_; }
  Trace& trace() { return trace_; }
  Flat flat_noise() {
    Flat flat(schedule_.layout().flat_size());
    for (const std::size_t tensor : schedule_.layout().weights()) {
      const TensorInfo& info = schedule_.layout()[tensor];
      std::ranges::copy(noise(info.count, random_), flat.data() + info.flat);
    }
    return flat;
  }

  void fill(double scale) {
    for (std::size_t i = 0; i < specs_.size(); ++i)
      write(i, 0, noise(specs_[i].storage, random_, scale));
  }

  void write(std::size_t tensor, std::size_t position, const Flat& values) {
    const DType dtype = specs_[tensor].dtype;
    Raw bytes(values.size() * size_of(dtype));
    if (is_float(dtype)) {
      from_doubles(dtype, std::vector<double>(values.begin(), values.end()), bytes.data());
    } else {
      for (std::byte& byte : bytes) byte = static_cast<std::byte>(random_.next());
    }
    target_.write(storage_[tensor] + position * size_of(dtype), bytes);
  }

  // Gives the tensors new memory.
  void move() {
    views_ = allocate();
    backend_->bind(views_);
  }

  void pass(std::optional<std::uint64_t> mix, std::optional<std::uint64_t> publish,
            float jump_limit = INFINITY) {
    std::vector<Payload> diffs(mix ? degree_ : 0);
    std::vector<MixInput> inputs;
    PartEnds ends;
    for (std::size_t j = 0; j < diffs.size(); ++j) {
      diffs[j] = j == 0 ? in_pieces(make_diff(*mix), ends) : make_diff(*mix);
      // With many neighbours, one has sent a snapshot and one has left.
      if (j != 3)
        inputs.push_back({j, 1 / static_cast<float>(3 + j), j == 2 ? nullptr : &diffs[j],
                          j == 0 ? &ends : nullptr});
    }
    const std::size_t size = schedule_.layout().flat_size();
    const RoundResult result = backend_->run({mix,
                                              inputs,
                                              publish,
                                              {0, std::min<std::size_t>(size, 4096)},
                                              {size / 2, std::min<std::size_t>(size / 2, 999)},
                                              {random_.next(), publish.value_or(0), states_},
                                              rule_states_,
                                              true,
                                              jump_limit});
    note_result(result);
  }

  // Both passes of pairwise gossip. Without a reference, the peer has no partner.
  void turn(std::uint64_t round, std::optional<std::size_t> reference, float weight = 0.5F,
            std::optional<OuterStep> step = OuterStep{-0.1F, 0.4F, 0.9F},
            float jump_limit = INFINITY) {
    const std::size_t size = schedule_.layout().flat_size();
    const RoundResult result = backend_->offer({round,
                                                step,
                                                jump_limit,
                                                reference,
                                                {size / 2, std::min<std::size_t>(size / 2, 999)},
                                                {random_.next(), round},
                                                rule_states_});
    note_result(result);
    if (result.non_finite) backend_->roll_back();
    if (!reference) return;
    PartEnds ends;
    const Payload theirs = in_pieces(make_diff(round), ends);
    backend_->exchange(
        {round, *reference, &result.diff, {0, 0, &theirs, &ends}, weight, 0.75F, rule_states_});
  }

  // As a step at a peer's own pace: several offers, each exchanged before its result is there.
  void queue_turns(std::uint64_t rounds) {
    std::vector<QueuedResult> results;
    for (std::uint64_t round = 0; round < rounds; ++round) {
      const std::size_t reference = round % degree_;
      results.push_back(backend_->queue_offer({.slice = round,
                                               .step = OuterStep{-0.1F, 0.4F, 0.9F},
                                               .reference = reference,
                                               .window = {0, 16},
                                               .rule_states = rule_states_}));
      const Payload theirs = make_diff(round);
      backend_->exchange(
          {round, reference, &results.back()->diff, {0, 0, &theirs}, 0.5F, 0.75F, rule_states_});
    }
    backend_->settle();
    for (const QueuedResult& result : results) note_result(*result);
  }

  void note_checksum_of_all() {
    note_result(backend_->run({.published_window = {0, schedule_.layout().flat_size()}}));
  }

  void set_rule_state() {
    rule_states_ = flat_noise();
    backend_->upload_states({states_, rule_states_});
  }

  template <typename Values>
  void note(const char* what, const Values& values) {
    trace_.emplace_back(what, raw(values));
  }

  // Whole storages, so that a write outside a view shows too.
  void note_state() {
    Flat flat(schedule_.layout().flat_size(), 7);
    backend_->read_live(flat);
    note("the live weights", flat);
    for (const std::size_t tensor : schedule_.layout().weights()) {
      const TensorInfo& info = schedule_.layout()[tensor];
      if (is_half(info.dtype))
        backend_->read_master(tensor, std::span(flat).subspan(info.flat, info.count));
    }
    note("the masters", flat);
    backend_->download_states({states_, rule_states_});
    note("the rule's state", rule_states_);
    backend_->read_published(flat, 0);
    note("the published weights", flat);
    for (std::size_t j = 0; j < degree_; ++j) {
      backend_->read_replica(j, flat, 0);
      note("a replica", flat);
    }
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      note("a tensor", target_.read(storage_[i], specs_[i].storage * size_of(specs_[i].dtype)));
    }
  }

  // Reads each tensor, and writes it back reversed.
  void copy_tensors() {
    for (std::size_t i = 0; i < specs_.size(); ++i) {
      Raw bytes(schedule_.layout()[i].bytes());
      backend_->read_tensor(i, bytes.data());
      note("a tensor's copy", bytes);
      std::ranges::reverse(bytes);
      write(i, 0, noise(specs_[i].storage, random_));
      if (specs_[i].role != Role::kWeight) backend_->write_tensor(i, bytes.data());
    }
  }

 private:
  // As it would come from the network.
  static Payload in_pieces(const Payload& diff, PartEnds& ends) {
    Payload pieces;
    for (const Bytes& part : diff) {
      for (PieceReader rest({&part, 1}); rest.left() > 0;) pieces.push_back(rest.share(3001));
      ends.push_back(pieces.size());
    }
    return pieces;
  }

  void note_result(const RoundResult& result) {
    for (const Bytes& part : result.diff) note("a diff", part.as());
    note("the checksums", result.replica_checksums);
    note("the outcome",
         std::vector<std::uint64_t>{result.checksum, result.non_finite.value_or(SIZE_MAX),
                                    result.has_withheld ? 1U : 0U});
  }

  std::vector<TensorView> allocate() {
    std::vector<TensorView> views;
    storage_.clear();
    for (Spec& spec : specs_) {
      std::size_t count = 1;
      for (const std::int64_t size : spec.shape) count *= size;
      if (spec.storage == 0) spec.storage = spec.start + count + 9;
      storage_.push_back(target_.allocate(spec.storage * size_of(spec.dtype)));
      views.push_back({cat("t", views.size()), storage_.back() + spec.start * size_of(spec.dtype),
                       spec.shape, spec.strides, spec.dtype, spec.role, target_.device()});
    }
    return views;
  }

  Payload make_diff(std::uint64_t round) {
    Payload diff;
    for (const Segment& segment : schedule_.segments(round)) {
      const Bytes bytes(segment.max_bytes);
      SegmentWriter writer(*segment.codec, segment.blocks.size(), bytes.data());
      for (const Block& block : segment.blocks) {
        writer.add(noise(block.count, random_, random_.below(4) == 0 ? 0 : 0.1),
                   {draw(round, block.flat), round, block.rows});
      }
      diff.push_back(bytes.slice(0, writer.size()));
    }
    return diff;
  }

  Target& target_;
  Random random_{1};
  std::vector<Spec> specs_;
  std::vector<std::byte*> storage_;
  std::vector<TensorView> views_;
  Schedule schedule_;
  Flat states_;
  Flat rule_states_;
  std::unique_ptr<Backend> backend_;
  std::size_t degree_;
  Trace trace_;
};

}  // namespace rumor::conformance
