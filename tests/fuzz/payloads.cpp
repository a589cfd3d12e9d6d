// An input is a byte for the codec, two for the number of values, and the payload.

#include <algorithm>
#include <cmath>

#include "core/backend/schedule.h"
#include "core/util/invariant.h"
#include "tests/fuzz/target.h"
#include "tests/support/codecs.h"

namespace rumor::test {
namespace {

const std::vector<std::string> kSpecs = every_codec();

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
  const Schedule schedule(Layout(weights.views()), {codec.spec(), CodecUse::kStandalone}, 1);
  const Payload diff = {to_bytes(text_of(payload))};
  if (!schedule.is_valid_diff(0, diff)) return;
  Values flat(schedule.layout().flat_size());
  conformance::add_diff(schedule, 0, diff, flat);
  expect_finite(flat);
}

std::vector<std::string> payload_seeds() {
  std::vector<std::string> found;
  for (std::size_t spec = 0; spec < kSpecs.size(); ++spec) {
    for (const std::size_t count : {33, 2100}) {
      const std::string head = {static_cast<char>(spec), static_cast<char>(count),
                                static_cast<char>(count >> 8)};
      const auto payload = encode_tensor(Codec(kSpecs[spec]), random_values(count, 1), {}, 3);
      found.push_back(head + std::string(text_of(payload)));
    }
  }
  return found;
}

}  // namespace

FuzzTarget fuzz_payloads() { return {payload_seeds, run_payload}; }

}  // namespace rumor::test
