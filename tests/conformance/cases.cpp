// Each case does the same to the target and to the scalar back end, and compares every bit.

#include <rumor/error.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/random.h"
#include "core/text.h"
#include "tests/conformance/target.h"

namespace rumor::conformance {
namespace {

using Raw = std::vector<std::byte>;
using Flat = std::vector<float>;

constexpr DType kF32 = DType::kFloat32;
constexpr DType kF16 = DType::kFloat16;
constexpr DType kBF16 = DType::kBFloat16;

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

Flat noise(std::size_t count, Random& random, double scale = 1) {
  Flat values(count);
  for (float& value : values) value = static_cast<float>((2 * random.uniform() - 1) * scale);
  return values;
}

// One peer on a target. Its neighbours send it diffs of noise.
class Run {
 public:
  Run(Target& target, std::vector<Spec> specs, const std::string& codec, std::size_t interval,
      std::size_t degree)
      : target_(target),
        specs_(std::move(specs)),
        views_(allocate()),
        schedule_(Layout(views_), Codec(codec), interval),
        backend_(target.make_backend(schedule_, degree)),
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

  void pass(std::optional<std::uint64_t> mix, std::optional<std::uint64_t> publish) {
    std::vector<Payload> diffs(mix ? degree_ : 0);
    std::vector<MixInput> inputs;
    for (std::size_t j = 0; j < diffs.size(); ++j) {
      diffs[j] = make_diff(*mix);
      // With many neighbours, one has sent a snapshot and one has left.
      if (j != 3)
        inputs.push_back({j, 1 / static_cast<float>(3 + j), j == 2 ? nullptr : &diffs[j]});
    }
    const std::size_t size = schedule_.layout().flat_size();
    const PassResult result = backend_->run({mix,
                                             inputs,
                                             publish,
                                             {0, std::min<std::size_t>(size, 4096)},
                                             {size / 2, std::min<std::size_t>(size / 2, 999)}});
    for (const Bytes& part : result.diff) note("a diff", part.as());
    note("the checksums", result.replica_checksums);
    note("the outcome",
         std::vector<std::uint64_t>{result.checksum, result.non_finite.value_or(SIZE_MAX)});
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
    backend_->read_published(flat);
    note("the published weights", flat);
    for (std::size_t j = 0; j < degree_; ++j) {
      backend_->read_replica(j, flat);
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
      SegmentWriter writer(schedule_.codec().blocks(), segment.blocks.size(), bytes.data());
      for (const Block& block : segment.blocks) {
        writer.add(noise(block.count, random_, random_.below(4) == 0 ? 0 : 0.1));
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
  std::unique_ptr<Backend> backend_;
  std::size_t degree_;
  Trace trace_;
};

template <typename Script>
void compare(Target& target, const std::string& setting, const Script& script) {
  const Trace expected = script(*make_scalar_target());
  const Trace got = script(target);
  const auto differs = std::ranges::mismatch(expected, got).in1;
  if (differs != expected.end()) {
    throw Mismatch(
        cat(setting, ": record ", differs - expected.begin(), " differs: ", differs->first));
  }
}

template <typename Script>
void compare(Target& target, const std::vector<Spec>& specs, const std::string& codec,
             std::size_t interval, std::size_t degree, const Script& script) {
  compare(target, cat(codec, ", interval ", interval, ", degree ", degree), [&](Target& it) {
    Run run(it, specs, codec, interval, degree);
    script(run);
    run.note_state();
    return std::move(run.trace());
  });
}

// Tails, scalars, empty tensors, and views that are unaligned, transposed, reversed or have gaps.
const std::vector<Spec> kZoo = {{kF32, {4101}},
                                {kF16, {2061}},
                                {kBF16, {3, 700}},
                                {kF32, {}},
                                {kBF16, {0, 3}},
                                {kF32, {300}, {}, 1},
                                {kF16, {301}, {}, 3},
                                {kF32, {37, 61}, {1, 37}},
                                {kBF16, {2, 3, 5, 7}, {105, 1, 21, 3}},
                                {kF32, {50}, {-3}, 147, 160},
                                {DType::kInt64, {5, 3}, {1, 5}, 0, 0, Role::kBuffer},
                                {DType::kBool, {11}, {}, 0, 0, Role::kFrozen}};

void take_rounds(Run& run) {
  for (std::uint64_t round = 0; round < 3; ++round) {
    run.fill(1);
    run.pass(round, round + 1);
  }
  // As without overlap.
  run.fill(1);
  run.pass(std::nullopt, 4);
  run.pass(4, std::nullopt);
}

void rounds_of_every_codec(Target& target) {
  for (const char* codec : {"minmax8", "minmax4", "fp32"})
    compare(target, kZoo, codec, 1, 2, take_rounds);
}

void rounds_at_any_degree_and_interval(Target& target) {
  compare(target, kZoo, "minmax8", 1, 0, take_rounds);
  compare(target, kZoo, "minmax4", 3, 6, take_rounds);
  compare(target, kZoo, "minmax8", 40, 1, take_rounds);
  compare(target, {}, "minmax8", 1, 2, take_rounds);
}

void blocks_of_any_length(Target& target) {
  for (const char* codec :
       {"minmax8:block=0", "minmax4:block=2049", "fp32:block=0", "minmax4:block=333"}) {
    compare(target, kZoo, codec, 1, 2, take_rounds);
    compare(target, kZoo, codec, 2, 1, take_rounds);
  }
}

void extreme_values(Target& target) {
  const std::vector<Spec> specs = {{kF32, {2100}}, {kBF16, {100}}};
  for (const char* codec : {"minmax8", "minmax4:block=0", "fp32"}) {
    compare(target, specs, codec, 1, 1, [](Run& run) {
      for (const double scale : {1e-40, 1e-7, 1e30, 1e38, 0.0}) {
        run.fill(scale);
        run.backend().capture();
        run.pass(std::nullopt, 1);
        run.fill(scale);
        run.pass(std::nullopt, 2);
      }
      run.write(0, 0, Flat(2048, -0.25F));
      run.write(0, 2048, {-1, 1, -0.0F, FLT_TRUE_MIN});
      run.pass(std::nullopt, 3);
    });
  }
}

void non_finite_values_stay_home(Target& target) {
  for (const char* codec : {"minmax8", "minmax8:block=0", "fp32"}) {
    compare(target, kZoo, codec, 1, 2, [](Run& run) {
      for (const float poison : {NAN, INFINITY, -INFINITY}) {
        run.note("the check", std::vector{run.backend().find_non_finite().value_or(SIZE_MAX)});
        run.write(7, 2200, {poison});
        run.write(poison < 0 ? 2 : 1, 2050, {poison});
        run.note("the check", std::vector{run.backend().find_non_finite().value_or(SIZE_MAX)});
        run.pass(0, 1);
        run.backend().roll_back();
      }
    });
  }
}

void average(Run& run) {
  run.fill(1);
  run.copy_tensors();
  run.note_state();
  run.fill(1);
  run.backend().write_published(run.flat_noise());
  run.backend().roll_back();
  run.pass(0, 1);
}

void averaging_and_copies(Target& target) { compare(target, kZoo, "minmax8", 2, 2, average); }

void moved_tensors(Target& target) {
  compare(target, kZoo, "minmax8", 1, 1, [](Run& run) {
    run.move();
    take_rounds(run);
  });
}

void changing_neighbours(Target& target) {
  compare(target, kZoo, "minmax8", 1, 2, [](Run& run) {
    for (const std::size_t degree : {5, 1, 0, 2}) {
      run.set_degree(degree);
      take_rounds(run);
      run.note_state();
    }
  });
}

// Larger than a segment, and than the buffers that a back end may copy through.
void a_large_model(Target& target) {
  const std::vector<Spec> specs = {{kF32, {600'011}},
                                   {DType::kInt64, {520, 521}, {1, 520}, 0, 0, Role::kBuffer}};
  compare(target, specs, "fp32", 1, 1, average);
}

void offsets_past_32_bits(Target& target) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 8;
  compare(target, "a view that spans 4 GiB", [](Target& it) {
    std::byte* memory = it.allocate(2 * (kStride + 8));
    const std::vector<TensorView> views = {
        {"far", memory, {2, 8}, {kStride, 1}, kBF16, Role::kWeight, it.device()}};
    const Schedule schedule(Layout(views), Codec("minmax8"), 1);
    const auto backend = it.make_backend(schedule, 0);
    backend->bind(views);
    backend->write_published(Flat{1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16});
    backend->roll_back();
    it.write(memory + 2 * kStride, Raw(4, std::byte{0x40}));
    const Payload diff = backend->run({.publish = 1}).diff;
    return Trace{{"the diff", raw(diff[0].as())},
                 {"the far row", it.read(memory + 2 * kStride, 16)}};
  });
}

void stand_alone_codecs(Target& target) {
  for (const char* spec : {"minmax8", "minmax4", "fp32", "minmax4:block=0", "minmax8:block=7"}) {
    compare(target, spec, [&](Target& it) {
      const Codec codec(spec);
      Random random(2);
      Trace trace;
      for (const std::size_t count : {0, 1, 17, codec.block_size(9) == 7 ? 99 : 6151}) {
        Flat values = noise(count, random, count == 17 ? FLT_MAX : 1);
        if (count > 4096) std::fill_n(&values[2048], 2048, 0.0F);
        std::byte* memory = it.allocate(4 * count + 4) + 4;
        const std::span on_target(reinterpret_cast<float*>(memory), count);
        it.write(memory, raw(values));
        trace.emplace_back("the payload", it.encode(codec, on_target));
        it.decode(codec, trace.back().second, on_target);
        trace.emplace_back("the values", it.read(memory, 4 * count));
        if (count == 0) continue;
        it.write(memory, raw(Flat{NAN}));
        try {
          it.encode(codec, on_target);
          throw Mismatch(cat(spec, " encoded NaN"));
        } catch (const InvalidArgument&) {
          continue;
        }
      }
      return trace;
    });
  }
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = {
      {"RoundsOfEveryCodec", rounds_of_every_codec},
      {"RoundsAtAnyDegreeAndInterval", rounds_at_any_degree_and_interval},
      {"BlocksOfAnyLength", blocks_of_any_length},
      {"ExtremeValues", extreme_values},
      {"NonFiniteValuesStayHome", non_finite_values_stay_home},
      {"AveragingAndCopies", averaging_and_copies},
      {"MovedTensors", moved_tensors},
      {"ChangingNeighbours", changing_neighbours},
      {"ALargeModel", a_large_model},
      {"OffsetsPast32Bits", offsets_past_32_bits},
      {"StandAloneCodecs", stand_alone_codecs}};
  return all;
}

}  // namespace rumor::conformance
