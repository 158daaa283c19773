// Each launcher's variables, as its manual gives them.
#include "engine/dist/environment.h"

#include <unistd.h>

#include <sstream>

#include "tests/support/expect.h"

namespace kinema::dist {
namespace {

const std::string kTorchrun =
    "RANK=5 WORLD_SIZE=8 LOCAL_RANK=1 LOCAL_WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500 TORCHELASTIC_RUN_ID=x ";
const std::string kMpirun =
    "OMPI_COMM_WORLD_RANK=2 OMPI_COMM_WORLD_SIZE=4 OMPI_COMM_WORLD_LOCAL_RANK=0 OMPI_COMM_WORLD_LOCAL_SIZE=2 "
    "PMIX_RANK=2 PMIX_NAMESPACE=77 ";
const std::string kSrun =
    "SLURM_PROCID=26 SLURM_STEP_NUM_TASKS=28 SLURM_LOCALID=2 SLURM_NODEID=3 SLURM_STEP_TASKS_PER_NODE=8(x3),4 "
    "SLURM_STEP_NODELIST=gpu[07-09,12],cpu3 SLURM_JOB_ID=41 SLURM_STEP_ID=0 ";
const std::string kHydra = "PMI_RANK=3 PMI_SIZE=4 MPI_LOCALRANKID=1 MPI_LOCALNRANKS=2 ";  // MPICH's and Intel's mpirun

/// Leaves only these variables. A later one replaces an earlier.
void set_variables(const std::string& assignments) {
  clearenv();
  std::istringstream words(assignments);
  for (std::string name, value; std::getline(words >> std::ws, name, '=') && std::getline(words, value, ' ');) {
    setenv(name.c_str(), value.c_str(), 1);
  }
}

std::string placed(const std::string& variables) {
  set_variables(variables);
  const Placement p = Placement::from_environment();
  return concat(p.rank, " of ", p.size, ", here ", p.local_rank, " of ", p.local_size);
}

Address meeting(const std::string& variables) {
  set_variables(variables);
  return MeetingPoint::from_environment(Placement::from_environment()).address;
}

TEST(Environment, PlacesTheRank) {
  EXPECT_EQ(placed(""), "0 of 1, here 0 of 1");
  EXPECT_EQ(placed(kTorchrun), "5 of 8, here 1 of 4");
  EXPECT_EQ(placed(kMpirun), "2 of 4, here 0 of 2");
  EXPECT_EQ(placed(kSrun), "26 of 28, here 2 of 4");
  EXPECT_EQ(placed(kSrun + "SLURM_NODEID=2"), "26 of 28, here 2 of 8");
  EXPECT_EQ(placed(kHydra), "3 of 4, here 1 of 2");
  EXPECT_EQ(placed("PMI_RANK=1 PMI_SIZE=2"), "1 of 2, here 0 of 1");
  EXPECT_EQ(placed("RANK=1 WORLD_SIZE=2"), "1 of 2, here 0 of 1");
}

TEST(Environment, TheInnermostLauncherCounts) {
  EXPECT_EQ(placed(kSrun + kTorchrun), placed(kTorchrun));
  EXPECT_EQ(placed(kSrun + kMpirun), placed(kMpirun));
  EXPECT_EQ(placed(kSrun + kHydra), placed(kHydra));
  EXPECT_EQ(placed(kSrun + "PMI_RANK=26 PMI_SIZE=28"), placed(kSrun)) << "srun --mpi=pmi2";
  EXPECT_EQ(placed(kSrun + "WORLD_SIZE=28"), placed(kSrun));
  EXPECT_EQ(placed("SLURM_JOB_ID=41 SLURM_NTASKS=16 SLURM_PROCID=0"), placed("")) << "an sbatch script is one process";
}

TEST(Environment, FindsRankZero) {
  EXPECT_EQ(to_string(meeting(kTorchrun)), "head:29501") << "torchrun's own store has MASTER_PORT";
  EXPECT_EQ(to_string(meeting(kTorchrun + "KINEMA_PORT=7")), "head:7");
  EXPECT_EQ(to_string(meeting(kSrun + "MASTER_ADDR=head MASTER_PORT=9")), "head:9");
  EXPECT_EQ(meeting(kSrun).host, "gpu07");
  EXPECT_EQ(meeting(kSrun + "SLURM_STEP_NODELIST=r[1-2]n[3,5],b").host, "r1n3");
  EXPECT_EQ(meeting(kSrun).port, meeting(kSrun + "SLURM_PROCID=0").port);
  EXPECT_NE(meeting(kSrun).port, meeting(kSrun + "SLURM_STEP_ID=1").port);
  EXPECT_EQ(meeting(kMpirun).host, "") << "MPI will say";
  EXPECT_EQ(meeting(kMpirun + "OMPI_COMM_WORLD_LOCAL_SIZE=4").host, kLoopback);
  EXPECT_EQ(meeting(kHydra + "MPI_LOCALNRANKS=4").host, kLoopback);
  EXPECT_EQ(meeting(kHydra).host, "") << "the user must say";
}

TEST(Environment, RanksShareTheCores) {
  const auto threads = [](const std::string& variables, int usable = 64) {
    set_variables(variables);
    return share_of({.machine = 64, .usable = usable}, Placement::from_environment());
  };
  EXPECT_EQ(threads(""), std::nullopt);
  EXPECT_EQ(threads(kTorchrun + "OMP_NUM_THREADS=1"), 16) << "torchrun sets that itself";
  EXPECT_EQ(threads(kTorchrun + "OMP_NUM_THREADS=2"), std::nullopt);
  EXPECT_EQ(threads(kMpirun + "OMP_NUM_THREADS=1"), std::nullopt);
  EXPECT_EQ(threads(kTorchrun, 8), 2) << "its ranks all have the same eight";
  EXPECT_EQ(threads(kTorchrun, 2), 1);
  EXPECT_EQ(threads(kSrun, 8), 8) << "each task has its own eight";
  EXPECT_EQ(threads(kMpirun), 32);
}

TEST(Environment, MpiIsStartedOnlyUnderItsLaunchers) {
  for (const auto& [variables, expected] :
       std::initializer_list<std::pair<std::string, bool>>{{"", false},
                                                           {kMpirun, true},
                                                           {kSrun, false},
                                                           {kHydra, false},
                                                           {kSrun + "PMIX_RANK=26", true},
                                                           {kMpirun + kTorchrun, false}}) {
    set_variables(variables);
    EXPECT_EQ(launcher_offers_mpi(), expected) << variables;
  }
}

TEST(Environment, NamesABadVariable) {
  EXPECT_REFUSED(placed(kTorchrun + "RANK=8"), "RANK is '8': expected a whole number from 0 to 7");
  EXPECT_REFUSED(placed(kTorchrun + "WORLD_SIZE=8x"), "WORLD_SIZE is '8x'");
  EXPECT_REFUSED(placed("WORLD_SIZE=2"), "RANK is not set");
  EXPECT_REFUSED(meeting(kTorchrun + "MASTER_PORT=70000"), "MASTER_PORT is '70000'");
  for (const char* list : {"8(x3)", "8(x3", "8(x0),4", "eight", "8,,4", ""}) {
    EXPECT_REFUSED(placed(concat(kSrun, "SLURM_STEP_TASKS_PER_NODE=", list, ' ')), "SLURM_STEP_TASKS_PER_NODE is");
  }
}

}  // namespace
}  // namespace kinema::dist
