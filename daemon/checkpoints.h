#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "daemon/job_fingerprint.h"
#include "runtime/util/log.h"

namespace rumor::daemon {

struct Checkpoint {
  std::int64_t step = 0;
  bool finished = false;  ///< The job's results have been written.
  Facts facts{};
  std::vector<std::uint64_t> data_position{};
  /// The state of libtorch's random generator, which dropout uses.
  std::vector<std::byte> generator{};
  std::vector<std::byte> gossip{};
  /// The state of the GPU's generator. It is empty for a job on the CPU.
  std::vector<std::byte> cuda_generator{};
};

std::vector<std::byte> pack_checkpoint(const Checkpoint& checkpoint);
/// Throws Damaged, or InvalidArgument. It allocates no more than `bytes` holds.
Checkpoint unpack_checkpoint(std::span<const std::byte> bytes);

/// One peer's checkpoint files in FOLDER/checkpoints. The last two are kept.
class Checkpoints {
 public:
  /// `state_bytes` is the size of the model and the data position. It bounds the files that are
  /// read.
  Checkpoints(const std::filesystem::path& folder, const std::string& peer,
              std::size_t state_bytes);

  /// Returns the last intact checkpoint, if a job with these facts and steps should resume from it.
  /// Warns about damaged and finished ones. Throws InvalidArgument if all are damaged, or if they
  /// belong to another job that has not finished. `adapt` may change a checkpoint before it is
  /// compared.
  std::optional<Checkpoint> find(const Facts& facts, std::int64_t steps,
                                 const std::function<void(Checkpoint&)>& adapt);
  void remove_all();

  /// Throws Error if it cannot write. The earlier checkpoints then stay.
  void save(const Checkpoint& checkpoint);

 private:
  std::filesystem::path file_of(std::int64_t step) const;
  std::optional<std::int64_t> step_of(std::string_view name) const;
  std::map<std::int64_t, std::filesystem::path, std::greater<>> list() const;
  void remove_drafts() const;

  std::filesystem::path folder_;
  std::string peer_;
  std::size_t most_bytes_;
  Log log_;
  std::optional<std::int64_t> last_;  // The step of the last checkpoint that is known to be intact.
};

}  // namespace rumor::daemon
