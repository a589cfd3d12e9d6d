// An input is a byte for the codec, two for the number of values, and the payload.

#include <algorithm>
#include <array>
#include <cmath>

#include "core/invariant.h"
#include "core/schedule.h"
#include "tests/fuzz/target.h"
#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

constexpr std::array kSpecs = {"minmax8",      "minmax8:block=0",  "minmax8:block=16",
                               "minmax4",      "minmax4:block=16", "fp32",
                               "fp32:block=16"};

void expect_finite(const Values& values) {
  RUMOR_ASSERT(std::ranges::all_of(values, [](float value) { return std::isfinite(value); }));
}

void run_payload(std::span<const std::byte> input) {
  if (input.size() < 3) return;
  const Codec codec(kSpecs[static_cast<std::size_t>(input[0]) % kSpecs.size()]);
  Values values(load<std::uint16_t>(&input[1]) % 5000);
  const auto payload = input.subspan(3);
  try {
    codec.decode(payload, values);
  } catch (const InvalidArgument&) {
    values.assign(values.size(), 0);
  }
  expect_finite(values);

  Weights weights(values);
  const Schedule schedule(Layout(weights.views()), codec, 1);
  const Payload diff = {to_bytes(text_of(payload))};
  if (!schedule.is_valid_diff(0, diff)) return;
  Values flat(schedule.layout().flat_size());
  schedule.add_diff(0, diff, flat);
  expect_finite(flat);
}

std::vector<std::string> payload_seeds() {
  std::vector<std::string> found;
  for (std::size_t spec = 0; spec < kSpecs.size(); ++spec) {
    for (const std::size_t count : {1, 33, 2100}) {
      const std::string head = {static_cast<char>(spec), static_cast<char>(count),
                                static_cast<char>(count >> 8)};
      const std::string payload(text_of(Codec(kSpecs[spec]).encode(random_values(count, 1))));
      found.push_back(head + payload);
      // A diff's part starts with a byte that says whether its blocks follow.
      found.push_back((head + '\1') += payload);
    }
  }
  return found;
}

}  // namespace

FuzzTarget fuzz_payloads() { return {payload_seeds, run_payload}; }

}  // namespace rumor::test
