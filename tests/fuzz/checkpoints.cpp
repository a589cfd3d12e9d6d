// An input is a file. It is read as it is, and again with the right checksum.

#include "daemon/checkpoints.h"

#include <array>

#include "core/buffer/checksum.h"
#include "tests/fuzz/target.h"
#include "tests/support/fleet.h"
#include "tests/support/sim_network.h"

namespace rumor::test {
namespace {

struct Model {
  Model() { network.settle(); }

  std::vector<TensorView> views() {
    return {weights.views()[0], {"count", &count, {}, {}, DType::kInt64, Role::kBuffer}};
  }

  Weights weights{random_values(20, 1), DType::kBFloat16};
  std::int64_t count = 7;
  SimNetwork network{{views()},
                     make_topology("ring", 1, ""),
                     ValidatedOptions({.algorithm = "allreduce", .codec = "dgc", .threads = 1}),
                     0};
};

void read(std::span<const std::byte> bytes) {
  Model model;
  const std::array<std::function<void()>, 2> readers = {[&] { daemon::unpack_checkpoint(bytes); },
                                                        [&] { model.network.restore(0, bytes); }};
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
  const auto state = model.network.save(0);
  const auto file =
      daemon::pack_checkpoint({4, false, {{"seed", "0"}}, {1, 0, 0}, {std::byte{1}}, state});
  return {std::string(text_of(state)), std::string(text_of(file))};
}

}  // namespace

FuzzTarget fuzz_checkpoints() { return {checkpoint_seeds, run_checkpoint}; }

}  // namespace rumor::test
