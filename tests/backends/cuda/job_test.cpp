#include "backends/cuda/job.hpp"

#include <array>
#include <sstream>

#include "tests/backends/cuda/fixture.hpp"

namespace shardsim::internal {
namespace {

/// Both are lists of NAME=VALUE words, and `later` wins.
std::string job_with(const std::string& settings, const char* later = "") {
  const OnDouble fresh;
  std::istringstream words(settings + later);
  for (std::string name, value; std::getline(words >> std::ws, name, '=') >> value;) {
    setenv(name.c_str(), value.c_str(), 1);
  }
  const std::optional<cuda::Job> job = cuda::job_from_environment();
  if (!job) return "none";
  constexpr std::array spreads{"anywhere", "one machine", "several launchers", "several machines"};
  return fmt::format("{}/{} local {}, {}, at {}:{}", job->process, job->process_count, job->local_process,
                     spreads[static_cast<size_t>(job->spread)], job->address, job->port);
}

constexpr const char* torchrun = " RANK=3 WORLD_SIZE=4 LOCAL_RANK=1 LOCAL_WORLD_SIZE=2";
constexpr const char* open_mpi =
    " OMPI_COMM_WORLD_RANK=5 OMPI_COMM_WORLD_SIZE=8 OMPI_COMM_WORLD_LOCAL_RANK=1 OMPI_COMM_WORLD_LOCAL_SIZE=4";
constexpr const char* mpich = " PMI_RANK=2 PMI_SIZE=3 MPI_LOCALRANKID=2 MPI_LOCALNRANKS=3";
constexpr const char* sbatch = " SLURM_JOB_ID=7 SLURM_NTASKS=16 SLURM_NNODES=2 SLURM_PROCID=0 SLURM_LOCALID=0";
constexpr const char* srun =
    " SLURM_JOB_ID=7 SLURM_NTASKS=6 SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=2 SLURM_PROCID=4 SLURM_LOCALID=1";
constexpr const char* srun_with_pmi =
    " SLURM_STEP_NUM_TASKS=6 SLURM_STEP_NUM_NODES=2 SLURM_PROCID=4 SLURM_LOCALID=1 PMI_RANK=4 PMI_SIZE=6";
constexpr const char* slurm_shell =
    " SLURM_NTASKS=16 SLURM_STEP_NUM_TASKS=1 SLURM_STEP_NUM_NODES=1 SLURM_PROCID=0 PMI_RANK=0 PMI_SIZE=1";

TEST_CASE("a job is read from each launcher's variables") {
  CHECK(job_with("") == "none");
  CHECK(job_with(torchrun) == "3/4 local 1, several launchers, at 127.0.0.1:29501");
  CHECK(job_with(torchrun, " LOCAL_WORLD_SIZE=8") == "3/4 local 1, one machine, at 127.0.0.1:29501");
  CHECK(job_with(open_mpi) == "5/8 local 1, several machines, at 127.0.0.1:29501");
  CHECK(job_with(mpich) == "2/3 local 2, one machine, at 127.0.0.1:29501");
  CHECK(job_with(mpich, " MPI_LOCALRANKID=0 MPI_LOCALNRANKS=1") == "2/3 local 0, several machines, at 127.0.0.1:29501");
  CHECK(job_with(srun) == "4/6 local 1, several machines, at 127.0.0.1:29501");
  CHECK(job_with(srun_with_pmi) == job_with(srun));
  CHECK(job_with(srun, " SLURM_STEP_NUM_NODES=1") == "4/6 local 1, one machine, at 127.0.0.1:29501");
  CHECK(job_with("PMI_RANK=1 PMI_SIZE=2") == "1/2 local 1, anywhere, at 127.0.0.1:29501");
  CHECK(job_with("RANK=1 WORLD_SIZE=2 MASTER_ADDR=localhost MASTER_PORT=4000") ==
        "1/2 local 1, anywhere, at localhost:4001");
}

TEST_CASE("Slurm's batch script and its shells are no job") {
  CHECK(job_with(sbatch) == "none");
  CHECK(job_with(slurm_shell) == "none");
  CHECK(job_with(slurm_shell, srun) == job_with(srun));
}

TEST_CASE("a launcher wins over the one that started it") {
  for (const char* outer : {sbatch, srun, srun_with_pmi, slurm_shell}) {
    for (const char* inner : {torchrun, open_mpi, mpich}) CHECK(job_with(outer, inner) == job_with(inner));
  }
  CHECK(job_with(open_mpi, torchrun) == job_with(torchrun));
  CHECK(job_with(mpich, torchrun) == job_with(torchrun));
}

TEST_CASE("a rank and a size that were copied from a launcher leave the rest to it") {
  CHECK(job_with(srun, " RANK=4 WORLD_SIZE=6") == job_with(srun));
  CHECK(job_with(srun, " RANK=3 WORLD_SIZE=6") == "3/6 local 3, anywhere, at 127.0.0.1:29501");
}

TEST_CASE("a launcher's variables that make no sense are named") {
  CHECK_THROWS_WITH(job_with(open_mpi, " WORLD_SIZE=2"), "WORLD_SIZE is set, but RANK is not");
  CHECK_THROWS_WITH(job_with("WORLD_SIZE=2 RANK=2"), "RANK is \"2\", and must be a number from 0 to 1");
  CHECK_THROWS_WITH(job_with("SLURM_STEP_NUM_TASKS=2"), "SLURM_STEP_NUM_TASKS is set, but SLURM_PROCID is not");
  // As under `mpiexec -pmi-port`.
  CHECK_THROWS_WITH(job_with("MPI_LOCALNRANKS=2 PMI_ID=0"), "MPI_LOCALNRANKS is set, but PMI_SIZE is not");
}

}  // namespace
}  // namespace shardsim::internal
