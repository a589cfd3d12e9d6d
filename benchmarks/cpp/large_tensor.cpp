// Gossips one tensor of 300 million values with default options, and checks every value.
// Run it on two peers: rumor launch -n 2 -- large_tensor. Each needs about 7 GB.

#include <rumor/peer.h>
#include <sys/resource.h>

#include <chrono>
#include <cmath>
#include <iostream>
#include <vector>

#include "core/util/text.h"

namespace {

constexpr std::int64_t kCount = 300'000'000;
constexpr int kSteps = 5;

float pattern(std::size_t index) { return static_cast<float>(index % 1009) / 1009; }

void expect(const std::vector<float>& weights, float multiple, float tolerance, const char* when) {
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!(std::abs(weights[i] - multiple * pattern(i)) <= tolerance)) {
      throw rumor::Error(rumor::cat("value ", i, " is ", weights[i], " ", when));
    }
  }
}

}  // namespace

int main() try {
  // The peers start apart, so that the whole tensor is broadcast.
  std::vector<float> weights(kCount);
  const bool first = rumor::environment_variable("RUMOR_PEER") == "peer0";
  for (std::size_t i = 0; first && i < weights.size(); ++i) weights[i] = pattern(i);
  rumor::Peer peer({{.name = "large", .data = weights.data(), .shape = {kCount}}});
  if (peer.size() != 2) throw rumor::Error("run this on two peers");
  expect(weights, 1, 0, "after the start");

  for (std::size_t i = 0; !first && i < weights.size(); ++i) weights[i] *= 3;
  const auto start = std::chrono::steady_clock::now();
  for (int step = 0; step < kSteps; ++step) peer.step();
  const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
  expect(weights, 2, 0.01F, "after gossip");
  peer.average();
  expect(weights, 2, 0.01F, "after average()");

  rusage usage{};
  getrusage(RUSAGE_SELF, &usage);
  std::cout << rumor::cat(peer.name(), ": all ", kCount, " values are right; ",
                          elapsed.count() / kSteps, " s per round; peak memory ",
                          static_cast<double>(usage.ru_maxrss) * 1024 / 1e9, " GB\n");
} catch (const rumor::Error& error) {
  std::cerr << error.what() << "\n";
  return 1;
}
