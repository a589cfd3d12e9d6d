#include "algorithms/sides/verdict.h"

#include <gmock/gmock.h>

namespace rumor::test {
namespace {

using ::testing::ElementsAre;
using enum Fate;

// A side that parted from the others at step 100.
Side side_of(std::size_t peers, std::uint64_t steps, double seconds) {
  return {std::vector<Rank>(peers), {}, Standing{100 + steps, steps, seconds}};
}

Side side_that_loaded(std::size_t peers, Lineage::Origin origin, std::uint64_t step) {
  return {std::vector<Rank>(peers),
          {.id = step, .origin = origin, .progress = step},
          Standing{.progress = step, .has_young_lineage = true, .parted_by_load = true}};
}

std::vector<Fate> fates_of(const std::vector<Side>& sides) {
  std::vector<Fate> fates;
  for (const Verdict& verdict : judge(sides, 8)) fates.push_back(verdict.fate);
  return fates;
}

TEST(Verdict, AnIdleSideAdoptsEvenIfItIsLarger) {
  EXPECT_THAT(fates_of({side_of(5, 1, 0.1), side_of(1, 50, 5)}), ElementsAre(kAdopts, kWins));
}

TEST(Verdict, TheSmallerSideAdoptsHoweverFastItWas) {
  EXPECT_THAT(fates_of({side_of(2, 50, 5), side_of(1, 5000, 5)}), ElementsAre(kWins, kAdopts));
}

TEST(Verdict, OfEqualSidesOneThatIsFarBehindAdoptsAndOtherwiseTheyMerge) {
  EXPECT_THAT(fates_of({side_of(2, 20, 5), side_of(2, 50, 5)}), ElementsAre(kAdopts, kWins));
  EXPECT_THAT(fates_of({side_of(2, 40, 5), side_of(2, 50, 5)}), ElementsAre(kMerges, kWins));
}

TEST(Verdict, SidesThatWereApartForAFewStepsJustMixAgain) {
  EXPECT_THAT(fates_of({side_of(3, 8, 1), side_of(1, 0, 0)}), ElementsAre(kWins, kRejoins));
}

TEST(Verdict, OfCheckpointsAtTheStartTheLatestWins) {
  using enum Lineage::Origin;
  EXPECT_THAT(fates_of({side_that_loaded(3, kResume, 50), side_that_loaded(1, kResume, 51),
                        side_that_loaded(4, kStart, 0)}),
              ElementsAre(kAdopts, kWins, kAdopts));
}

TEST(Verdict, NoCheckpointThatIsLoadedInMidRunTakesOverALiveRun) {
  EXPECT_THAT(fates_of({side_of(1, 2, 1), side_that_loaded(2, Lineage::Origin::kLoad, 9000)}),
              ElementsAre(kWins, kAdopts));
}

TEST(Verdict, AFounderThatIsSlowToResumeWinsUntilTheOthersHavePassedItsCheckpoint) {
  const Side resumed = side_that_loaded(1, Lineage::Origin::kResume, 9000);
  EXPECT_THAT(fates_of({side_of(2, 50, 1), resumed}), ElementsAre(kAdopts, kWins));
  EXPECT_THAT(fates_of({side_of(2, 9500, 1), resumed}), ElementsAre(kWins, kAdopts));
}

}  // namespace
}  // namespace rumor::test
