// Checkpoints that two peers of release 0.1.0 wrote after step 4 must continue bit for bit.

#include <gtest/gtest.h>
#include <rumor/peer.h>

#include "tests/release/fixture.h"
#include "tests/release/loopback.h"
#include "tests/release/model.h"

namespace release {
namespace {

constexpr int kSavedStep = 4;
constexpr int kLastStep = 8;

const Model kSavedModel = {{"matrix", {12, 11}},
                           {"half", {5}, rumor::DType::kFloat16},
                           {"mean", {3}, rumor::DType::kFloat32, rumor::Role::kBuffer}};

// Trains from the start, or from the fixture of that name. Returns the hash of the final weights.
std::uint64_t train(const rumor::Options& options, const std::string& fixture = "") {
  std::vector<Model> models = make_models(kSavedModel, 2);
  Loopback loopback(2);
  loopback.run([&](int rank) {
    Model& model = models[rank];
    rumor::Peer peer(views_of(model), loopback.options(rank, options));
    if (!fixture.empty()) {
      peer.load_state_dict(read_fixture(fixture + "-" + Loopback::name(rank) + ".state"));
      EXPECT_EQ(peer.stats().progress, kSavedStep);
    }
    for (auto step = static_cast<int>(peer.stats().progress); step < kLastStep; ++step) {
      Model gradients = gradients_of(model, rank, step);
      peer.reduce_gradients(views_of(gradients));
      descend(model, gradients, rank);
      peer.step();
    }
    loopback.wait_for_all();
  });
  return hash_of(models);
}

// The release dropped what a codec lost. Its checkpoints must also open without that option.
void expect_to_continue(const std::string& fixture, rumor::Options options) {
  EXPECT_NO_THROW(train(options, fixture));
  if (options.algorithm != "choco") options.remainder = "drop";
  EXPECT_EQ(train(options, fixture), train(options));
}

TEST(ReleaseCheckpoint, OfTheDefaultsContinues) { expect_to_continue("low_precision", {}); }

TEST(ReleaseCheckpoint, WithACodecsStateContinues) {
  expect_to_continue("choco", {.algorithm = "choco", .codec = "powersgd:rank=1"});
}

TEST(ReleaseCheckpoint, WithASkewCorrectionContinues) {
  expect_to_continue("skew_correction", {.skew_correction = true});
}

TEST(ReleaseCheckpoint, WithErrorsAndMomentaContinues) {
  expect_to_continue("allreduce", {.algorithm = "allreduce", .codec = "dgc:ratio=0.1"});
}

}  // namespace
}  // namespace release
