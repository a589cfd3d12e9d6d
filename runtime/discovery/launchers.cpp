#include "runtime/discovery/launchers.h"

#include <rumor/error.h>

#include "core/buffer/checksum.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// The rendezvous ports lie below those that Linux hands out, and below torchrun's 29500.
constexpr std::uint64_t kFirstPort = 20'000;
constexpr std::uint64_t kPorts = 9'000;

// Slurm numbers its batch and interactive steps from here up. Neither kind starts one task per
// rank.
constexpr std::int64_t kFirstSpecialStep = 0xfffffff0;

// One launcher's variables.
struct Launcher {
  const char* name;
  const char* rank;
  const char* size;
  bool one_machine = false;
  std::string first_host{};  // The host of rank 0, if the launcher names it.
  std::string job{};
  std::optional<std::int64_t> master_port{};
};

// For example, the first host of "gpu[03-05,09],login" is gpu03.
std::string first_in_hostlist(std::string_view list) {
  std::string host;
  while (!list.empty() && list[0] != ',') {
    if (list[0] == '[') {
      host += list.substr(1, list.find_first_of(",-]") - 1);
      list.remove_prefix(std::min(list.find(']'), list.size() - 1));
    } else {
      host += list[0];
    }
    list.remove_prefix(1);
  }
  return host;
}

// The innermost launcher comes first: torchrun and mpirun often run inside a Slurm step.
std::optional<Launcher> identify(const Variables& get) {
  const auto has = [&](const char* name) { return !get(name).empty(); };
  const auto either = [&](const char* name, const char* other) { return has(name) ? name : other; };
  if (has("RANK") && has("WORLD_SIZE")) {
    return Launcher{"torchrun",
                    "RANK",
                    "WORLD_SIZE",
                    get("LOCAL_WORLD_SIZE") == get("WORLD_SIZE"),
                    get("MASTER_ADDR"),
                    get("TORCHELASTIC_RUN_ID"),
                    parse_integer(get("MASTER_PORT"))};
  }
  if (has("OMPI_COMM_WORLD_RANK")) {
    return Launcher{"mpirun",
                    "OMPI_COMM_WORLD_RANK",
                    "OMPI_COMM_WORLD_SIZE",
                    get("OMPI_COMM_WORLD_LOCAL_SIZE") == get("OMPI_COMM_WORLD_SIZE"),
                    "",
                    get(either("PMIX_NAMESPACE", "OMPI_MCA_ess_base_jobid"))};
  }
  const auto step = parse_integer(get(either("SLURM_STEP_ID", "SLURM_STEPID")));
  const bool in_step = has("SLURM_PROCID") && step && *step >= 0 && *step < kFirstSpecialStep;
  // srun can set PMI_RANK too, but only MPICH's launcher sets MPI_LOCALNRANKS.
  if (has("PMI_RANK") && (has("MPI_LOCALNRANKS") || !in_step)) {
    return Launcher{"mpirun", "PMI_RANK", "PMI_SIZE", get("MPI_LOCALNRANKS") == get("PMI_SIZE")};
  }
  if (!in_step) return std::nullopt;
  return Launcher{"srun",
                  "SLURM_PROCID",
                  either("SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"),
                  get(either("SLURM_STEP_NUM_NODES", "SLURM_NNODES")) == "1",
                  first_in_hostlist(get(either("SLURM_STEP_NODELIST", "SLURM_NODELIST"))),
                  cat(get("SLURM_JOB_ID"), ".", *step)};
}

std::size_t read_count(const Variables& get, const char* name, std::size_t least,
                       std::size_t most) {
  const auto value = parse_integer(trim(get(name)));
  if (!value || *value < static_cast<std::int64_t>(least) ||
      *value > static_cast<std::int64_t>(most)) {
    throw InvalidArgument(cat(name, " is ", quote(get(name)), ", but must be a whole number from ",
                              least, " to ", most, "."));
  }
  return *value;
}

Address address_in_variable(const std::string& source, const std::string& text) {
  try {
    return Address::parse(text);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(cat(source, " gives the address ", error.what()));
  }
}

}  // namespace

std::optional<Launch> find_launch(const Variables& variables) {
  const std::optional<Launcher> launcher = identify(variables);
  if (!launcher) return std::nullopt;
  Launch launch;
  launch.size = read_count(variables, launcher->size, 1, kMaxPeers);
  launch.rank = read_count(variables, launcher->rank, 0, launch.size - 1);
  launch.run = launcher->job;
  if (launch.size == 1) return launch;

  if (const std::string given = variables("RUMOR_RENDEZVOUS"); !given.empty()) {
    launch.rendezvous = address_in_variable("RUMOR_RENDEZVOUS", given);
    return launch;
  }
  if (!launcher->one_machine && launcher->first_host.empty()) {
    throw InvalidArgument(
        cat(launcher->size, " is ", launch.size, ", but nothing says where rank 0 ",
            "is. Give every rank RUMOR_RENDEZVOUS=HOST:PORT, with the host of rank ",
            "0 and a free port there."));
  }
  // torchrun itself listens on MASTER_PORT, so the port that is derived from it here always
  // differs.
  const std::uint64_t key = launcher->master_port ? *launcher->master_port
                                                  : checksum(std::as_bytes(std::span(launch.run)));
  const Address derived{launcher->one_machine ? "127.0.0.1" : launcher->first_host,
                        static_cast<std::uint16_t>(kFirstPort + key % kPorts)};
  launch.rendezvous = address_in_variable(launcher->name, derived.text());
  return launch;
}

}  // namespace rumor
