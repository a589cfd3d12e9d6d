#include "runtime/discovery/launchers.h"

#include <gmock/gmock.h>

#include <map>

#include "tests/support/fleet.h"

namespace rumor::test {
namespace {

using ::testing::HasSubstr;
using Environment = std::map<std::string, std::string>;

std::optional<Launch> launch_in(Environment first, Environment second = {}) {
  first.merge(second);
  return find_launch([&](const char* name) { return first[name]; });
}

const Environment kSlurmStep = {{"SLURM_PROCID", "5"},        {"SLURM_STEP_NUM_TASKS", "8"},
                                {"SLURM_NTASKS", "64"},       {"SLURM_STEP_ID", "2"},
                                {"SLURM_JOB_ID", "77"},       {"SLURM_STEP_NUM_NODES", "4"},
                                {"SLURM_STEP_NODELIST", "n1"}};

TEST(Launchers, TorchrunMeetsBesideItsOwnPort) {
  const Environment torchrun = {
      {"RANK", "3"}, {"WORLD_SIZE", "4"}, {"MASTER_ADDR", "Node1"}, {"MASTER_PORT", "29500"}};
  EXPECT_EQ(launch_in(torchrun, kSlurmStep)->rank, 3);
  EXPECT_EQ(launch_in(torchrun)->rendezvous.text(), "node1:22500");
  EXPECT_EQ(launch_in({{"LOCAL_WORLD_SIZE", "4"}}, torchrun)->rendezvous.text(), "127.0.0.1:22500");
  EXPECT_EQ(launch_in({{"MASTER_ADDR", "fd00::1"}}, torchrun)->rendezvous.text(),
            "[fd00::1]:22500");
  EXPECT_EQ(launch_in({{"RUMOR_RENDEZVOUS", "n:1"}}, torchrun)->rendezvous.text(), "n:1");
  EXPECT_THAT(message_of([&] { launch_in({{"RANK", "4"}}, torchrun); }),
              HasSubstr("RANK is \"4\", but must be a whole number from 0 to 3"));
  EXPECT_THAT(message_of([&] { launch_in({{"RUMOR_RENDEZVOUS", "n"}}, torchrun); }),
              HasSubstr("RUMOR_RENDEZVOUS gives the address \"n\", with no port"));
}

TEST(Launchers, ASlurmStepMeetsOnItsFirstNode) {
  const Environment lists = {{"gpu[03-05,09],login", "gpu03"},
                             {"a-1,b[2-3]", "a-1"},
                             {"rack-a[1,4]-n[08-16]", "rack-a1-n08"},
                             {"n[7]", "n7"}};
  for (const auto& [list, host] : lists) {
    EXPECT_EQ(launch_in({{"SLURM_STEP_NODELIST", list}}, kSlurmStep)->rendezvous.host, host);
  }
  const Launch launch = launch_in({{"PMI_RANK", "5"}}, kSlurmStep).value();
  EXPECT_EQ(launch.rank, 5);
  EXPECT_EQ(launch.size, 8);
  EXPECT_NE(launch.rendezvous, launch_in({{"SLURM_STEP_ID", "3"}}, kSlurmStep)->rendezvous);
}

TEST(Launchers, ABatchScriptOrAnInteractiveShellIsNoLaunch) {
  EXPECT_FALSE(launch_in({}));
  EXPECT_FALSE(launch_in({{"SLURM_PROCID", "0"}, {"SLURM_NTASKS", "8"}, {"SLURM_JOB_ID", "77"}}));
  EXPECT_FALSE(launch_in({{"SLURM_STEP_ID", "4294967290"}}, kSlurmStep));
}

TEST(Launchers, MpiAcrossMachinesNeedsARendezvous) {
  const Environment open_mpi = {{"OMPI_COMM_WORLD_RANK", "1"}, {"OMPI_COMM_WORLD_SIZE", "4"}};
  const Environment mpich = {{"PMI_RANK", "1"}, {"PMI_SIZE", "4"}, {"MPI_LOCALNRANKS", "2"}};
  for (const Environment& mpi : {open_mpi, mpich}) {
    EXPECT_THAT(message_of([&] { launch_in(mpi, kSlurmStep); }),
                HasSubstr("RUMOR_RENDEZVOUS=HOST:PORT"));
    const auto local =
        launch_in({{"OMPI_COMM_WORLD_LOCAL_SIZE", "4"}, {"MPI_LOCALNRANKS", "4"}}, mpi);
    EXPECT_TRUE(local->rendezvous.is_loopback());
  }
}

}  // namespace
}  // namespace rumor::test
