// An input is a file. It is read as it is, and again with the right checksum.

#include "daemon/checkpoints.h"

#include <array>

#include "core/backend/cpu/backend.h"
#include "core/buffer/checksum.h"
#include "runtime/checkpoint/peer_state.h"
#include "tests/fuzz/target.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

struct Model {
  Model() {
    views.push_back({"count", &count, {}, {}, DType::kInt64, Role::kBuffer});
    schedule.emplace(Layout(views), Compression("dgc", CodecUse::kGradients), 1);
    executor.emplace(*schedule, make_cpu_backend(*schedule, 0, threads), 0, threads);
    executor->bind(views);
    executor->run(CaptureTask{});
  }

  Weights weights{random_values(20, 1), DType::kBFloat16};
  std::int64_t count = 7;
  std::vector<TensorView> views = weights.views();
  ThreadPool threads{1};
  std::optional<Schedule> schedule;
  std::optional<Executor> executor;
};

void read(std::span<const std::byte> bytes) {
  Model model;
  const std::array<std::function<void()>, 2> readers = {
      [&] { daemon::unpack_checkpoint(bytes); },
      [&] { model.executor->restore(unpack_state(*model.schedule, bytes).tensors); }};
  for (const auto& reader : readers) message_of(reader);
}

void run_checkpoint(std::span<const std::byte> input) {
  read(input);
  if (input.size() < sizeof(std::uint64_t)) return;
  std::vector<std::byte> sealed(input.begin(), input.end());
  const auto covered = input.first(input.size() - sizeof(std::uint64_t));
  store(&sealed[covered.size()], checksum(covered));
  read(sealed);
}

std::vector<std::string> checkpoint_seeds() {
  Model model;
  const auto state = pack_state(*model.schedule, {{5, 4, true}, model.executor->save()});
  const auto file =
      daemon::pack_checkpoint({4, false, {{"seed", "0"}}, {1, 0, 0}, {std::byte{1}}, state});
  return {std::string(text_of(state)), std::string(text_of(file))};
}

}  // namespace

FuzzTarget fuzz_checkpoints() { return {checkpoint_seeds, run_checkpoint}; }

}  // namespace rumor::test
