// Each case does the same to the target and to the scalar back end, and compares every bit.

#include <rumor/error.h>

#include <algorithm>
#include <cfloat>
#include <cmath>

#include "core/util/text.h"
#include "tests/conformance/run.h"

namespace rumor::conformance {
namespace {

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
void compare(Target& target, const std::vector<Spec>& specs, const Method& codec,
             std::size_t interval, std::size_t degree, const Script& script) {
  compare(target, cat(codec.codecs.spec(), ", interval ", interval, ", degree ", degree),
          [&](Target& it) {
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

void rounds_of_fine_codecs(Target& target) {
  for (const char* codec : {"minmax8", "minmax4", "fp32"})
    compare(target, kZoo, codec, 1, 2, take_rounds);
}

// Keeps what the codec loses, and scales each codec's pull.
Method choco(const char* codec) {
  Method method({codec, CodecUse::kKeepError}, {});
  for (const Codec& it : method.codecs.codecs())
    method.rule.pull_scales.push_back(static_cast<float>(it.traits().gamma));
  return method;
}

// No back end has a fused kernel for this rule.
void a_rule_with_state(Target& target) {
  UpdateRule rule;
  const Operand velocity = rule.add_state({"velocity"});
  const Operand lost = rule.add_state({"lost"});
  rule.mix = {{velocity, 0.5F * velocity, kPull}, {kLive, kLive, 0.7F * velocity}};
  rule.before_send = {{kLive, kLive, 0.9F * lost}};
  rule.after_send = {{lost, kLive, -1 * kPublished}, {kLive, kPublished}};
  for (const std::size_t interval : {1, 2}) {
    compare(target, kZoo, {{"minmax4", CodecUse::kDropError}, rule}, interval, 2, take_rounds);
  }
}

void codecs_by_tensor(Target& target) {
  const std::vector<Spec> specs = {{kF32, {2048}}, {kF32, {2700}}, {kBF16, {999}}, {kF32, {300}}};
  const Method mixed = choco("terngrad; sketch:ratio=2 for t1; topk:ratio=0.2 for t2; fp32 for t3");
  compare(target, specs, mixed, 1, 1, [](Run& run) {
    run.fill(1);
    run.pass(0, 1);
  });
}

void choco_with_every_kernel(Target& target) {
  const std::vector<Spec> specs = {
      {kF32, {2061}}, {kBF16, {3, 70}}, {kF32, {}}, {kF32, {7, 9}, {1, 7}}};
  for (const char* codec :
       {"sign", "twobit", "twobit:threshold=0.9", "terngrad", "sketch", "sketch:ratio=3,rows=3",
        "topk:warmup=3", "minmax4:block=0", "sign; minmax8 for size<100"}) {
    compare(target, specs, choco(codec), codec[0] == 's' ? 2 : 1, 2, take_rounds);
  }
}

void codecs_with_no_kernel(Target& target) {
  for (const char* codec : {"powersgd", "sign:block=0", "minmax8; qsgd for t7"}) {
    compare(target, kZoo, choco(codec), 1, 2, take_rounds);
  }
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
  for (const Method& codec :
       {Method("minmax8"), Method("minmax4:block=0"), Method("fp32"), choco("sign; twobit for t1"),
        choco("terngrad; topk:ratio=0.1 for t1"), choco("sketch")}) {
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
  for (const Method& codec :
       {Method("minmax8"), choco("minmax8:block=0"), choco("fp32; sign for t1")}) {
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

void jumps_are_withheld(Target& target) {
  for (const Method& codec : {Method("minmax8"), Method("minmax4:block=0"), Method("fp32"),
                              choco("minmax8"), choco("sign; twobit for t1"), choco("topk")}) {
    compare(target, kZoo, codec, 1, 2, [](Run& run) {
      run.write(0, 2100, {50});
      run.write(2, 5, {-50});
      run.pass(0, 1, 20);
      run.note_state();
      run.pass(1, 2, 100);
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
      if (degree > 1) run.backend().copy_published_to(1);
      take_rounds(run);
      run.note_state();
    }
  });
}

// Larger than a segment, and than the buffers that a back end may copy through.
void a_large_model(Target& target) {
  const std::vector<Spec> specs = {{kF32, {600'011}},
                                   {DType::kInt64, {520, 521}, {1, 520}, 0, 0, Role::kBuffer}};
  compare(target, specs, "fp32", 1, 1, [](Run& run) {
    average(run);
    run.note_checksum_of_all();
  });
}

void offsets_past_32_bits(Target& target) {
  constexpr std::int64_t kStride = (std::int64_t{1} << 31) + 8;
  compare(target, "a view that spans 4 GiB", [](Target& it) {
    std::byte* memory = it.allocate(2 * (kStride + 8));
    const std::vector<TensorView> views = {
        {"far", memory, {2, 8}, {kStride, 1}, kBF16, Role::kWeight, it.device()}};
    const Method method("minmax8");
    const Schedule schedule(Layout(views), method.codecs, 1);
    const auto backend = it.make_backend(schedule, method.rule, 0);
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
  for (const char* spec : {"minmax8", "minmax4", "minmax3", "fp32", "minmax4:block=0",
                           "minmax3:block=0", "minmax8:block=7", "sign", "twobit", "terngrad",
                           "terngrad:clip=0", "sketch", "topk", "topk:ratio=0.7"}) {
    compare(target, spec, [&](Target& it) {
      const Codec codec(spec);
      Random random(2);
      Trace trace;
      for (const std::size_t count : {0, 1, 17, codec.block_size(9) == 7 ? 99 : 6151}) {
        Flat values = noise(count, random, count == 17 ? FLT_MAX : 1);
        if (count > 4096) {
          // Ties, then a block of zeros. A round turns -0 into 0 before it encodes, so this does
          // too.
          for (float& value : std::span(values).first(2048)) value = std::rint(value * 1.5F) + 0.0F;
          std::fill_n(&values[2048], 2048, 0.0F);
        }
        std::byte* memory = it.allocate(4 * count + 4) + 4;
        const std::span on_target(reinterpret_cast<float*>(memory), count);
        it.write(memory, raw(values));
        trace.emplace_back("the payload", it.encode(codec, on_target, {count}));
        it.decode(codec, trace.back().second, on_target);
        trace.emplace_back("the values", it.read(memory, 4 * count));
        if (count == 0) continue;
        it.write(memory, raw(Flat{NAN}));
        try {
          it.encode(codec, on_target, {});
          throw Mismatch(cat(spec, " encoded NaN"));
        } catch (const InvalidArgument&) {
          continue;
        }
      }
      return trace;
    });
  }
}

Method pairwise(const char* codec) {
  return {{codec, CodecUse::kPairs}, {.sends = UpdateRule::Sends::kOffers, .states = {{"m"}}}};
}

// The last two codecs have no CUDA kernel under this rule.
void pairwise_turns(Target& target) {
  for (const char* codec :
       {"minmax4", "minmax3", "minmax8:block=100; fp32 for t0", "bf16", "minmax3:block=0"}) {
    for (const std::size_t interval : {1, 3}) {
      compare(target, kZoo, pairwise(codec), interval, 2, [](Run& run) {
        run.set_rule_state();
        run.backend().clear_replica(1);
        run.fill(1);
        run.turn(0, 0);
        run.turn(1, 1, 0);
        run.fill(1);
        run.turn(2, std::nullopt);
        run.turn(3, 1, 0.25F, std::nullopt);
      });
    }
  }
}

// There are more of them than a back end has room to queue.
void queued_turns(Target& target) {
  compare(target, kZoo, pairwise("minmax4; fp32 for t1"), 3, 2, [](Run& run) {
    run.fill(1);
    run.queue_turns(14);
  });
}

void pairwise_blocks_that_take_no_step(Target& target) {
  for (const float value : {NAN, -INFINITY, FLT_MAX, 50.0F}) {
    compare(target, kZoo, pairwise("minmax4"), 1, 1, [=](Run& run) {
      run.fill(1);
      run.write(0, 4100, {value});
      run.write(2, 7, {value});
      run.turn(0, 0, 0.5F, OuterStep{0, 0.4F, 0.9F}, 10);
    });
  }
}

}  // namespace

const std::vector<Case>& cases() {
  static const std::vector<Case> all = {
      {"CodecsByTensor", codecs_by_tensor},
      {"RoundsOfTheFineCodecs", rounds_of_fine_codecs},
      {"ChocoWithEveryKernel", choco_with_every_kernel},
      {"ARuleWithState", a_rule_with_state},
      {"CodecsWithNoKernel", codecs_with_no_kernel},
      {"RoundsAtAnyDegreeAndInterval", rounds_at_any_degree_and_interval},
      {"BlocksOfAnyLength", blocks_of_any_length},
      {"ExtremeValues", extreme_values},
      {"NonFiniteValuesStayHome", non_finite_values_stay_home},
      {"JumpsAreWithheld", jumps_are_withheld},
      {"PairwiseTurns", pairwise_turns},
      {"QueuedTurns", queued_turns},
      {"PairwiseBlocksThatTakeNoStep", pairwise_blocks_that_take_no_step},
      {"AveragingAndCopies", averaging_and_copies},
      {"MovedTensors", moved_tensors},
      {"ChangingNeighbours", changing_neighbours},
      {"ALargeModel", a_large_model},
      {"OffsetsPast32Bits", offsets_past_32_bits},
      {"StandAloneCodecs", stand_alone_codecs}};
  return all;
}

}  // namespace rumor::conformance
