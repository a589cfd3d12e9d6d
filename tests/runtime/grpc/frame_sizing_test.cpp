#include "runtime/grpc/frame_sizing.h"

#include <gtest/gtest.h>

namespace rumor::test {
namespace {

constexpr std::size_t kKiB = 1024;

// Lets one window of one second pass, in which that many bytes arrive in frames of the wanted size.
std::size_t size_after_window(FrameSizing& sizing, std::size_t bytes, bool midway = true) {
  while (bytes > 0) {
    const std::size_t frame = std::min(bytes, sizing.wanted());
    sizing.on_frame(frame);
    bytes -= frame;
  }
  sizing.tick(Seconds(1), midway);
  return sizing.wanted();
}

TEST(FrameSizing, StartsSmallAndGrowsOnlyAfterTwoFramesInOneWindow) {
  FrameSizing sizing(Seconds(1), false);
  EXPECT_EQ(size_after_window(sizing, 15 * kKiB, false), kLeastFrameBytes);
  EXPECT_FALSE(sizing.on_frame(8 * kKiB));
  EXPECT_TRUE(sizing.on_frame(8 * kKiB));
  EXPECT_EQ(sizing.wanted(), 16 * kKiB);
}

TEST(FrameSizing, TheLargestFramesNeedAVeryFastLinkUnlessItIsLocal) {
  FrameSizing remote(Seconds(1), false);
  EXPECT_EQ(size_after_window(remote, 8192 * kKiB), 256 * kKiB);
  EXPECT_EQ(size_after_window(remote, 100'000 * kKiB), kFramePayloadBytes);
  FrameSizing local(Seconds(1), true);
  EXPECT_EQ(size_after_window(local, 8192 * kKiB), kFramePayloadBytes);
}

TEST(FrameSizing, ShrinksWhenABusyLinkSlowsDownButNotWhenItIsIdle) {
  FrameSizing sizing(Seconds(1), false);
  ASSERT_EQ(size_after_window(sizing, 8192 * kKiB, false), 256 * kKiB);
  EXPECT_EQ(size_after_window(sizing, 0, false), 256 * kKiB);
  EXPECT_EQ(size_after_window(sizing, 20 * kKiB), 256 * kKiB);
  EXPECT_EQ(size_after_window(sizing, 20 * kKiB), 20 * kKiB);
  EXPECT_EQ(size_after_window(sizing, 0), kLeastFrameBytes);
}

}  // namespace
}  // namespace rumor::test
