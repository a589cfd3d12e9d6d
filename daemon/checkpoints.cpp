#include "daemon/checkpoints.h"

#include <algorithm>
#include <array>

#include "core/buffer/bytes.h"
#include "core/util/text.h"
#include "runtime/checkpoint/archive.h"
#include "runtime/util/files.h"

namespace rumor::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::string_view kKind = "rumord";
constexpr std::string_view kExtension = ".ckpt";
constexpr std::size_t kMaxFactBytes = 100'000;
// Two float32 copies of a 16-bit weight and three moments come to 7 times its size.
constexpr std::size_t kCopies = 8;
constexpr std::size_t kSlackBytes = std::size_t{256} << 20;

using Head = std::array<std::int64_t, 2>;

Facts read_facts(std::string_view text) {
  if (text.size() > kMaxFactBytes) throw Damaged("its job is too long");
  Facts facts;
  for (const std::string_view line : split(text, '\n')) {
    const std::size_t mark = line.find('=');
    if (mark != std::string_view::npos) facts.emplace(line.substr(0, mark), line.substr(mark + 1));
  }
  return facts;
}

// A fact that only one side has comes from another release, and is ignored.
std::optional<std::string> find_mismatch(const Checkpoint& checkpoint, const Facts& facts,
                                         std::int64_t steps) {
  for (const auto& [name, value] : facts) {
    const auto saved = checkpoint.facts.find(name);
    if (saved != checkpoint.facts.end() && saved->second != value &&
        (checkpoint.finished || !may_change(name))) {
      return cat("its ", name, " is ", printable(saved->second, 200), ", and this one's is ",
                 value);
    }
  }
  if (checkpoint.step > steps) return cat("it is past this one's ", steps, " steps");
  return std::nullopt;
}

}  // namespace

std::vector<std::byte> pack_checkpoint(const Checkpoint& checkpoint) {
  const Head head = {checkpoint.step, checkpoint.finished ? 1 : 0};
  std::string job;
  for (const auto& [name, value] : checkpoint.facts) job += cat(name, "=", value, "\n");
  Archive::Sections sections = {{"step", std::as_bytes(std::span(head))},
                                {"job", std::as_bytes(std::span(job))},
                                {"data", std::as_bytes(std::span(checkpoint.data_position))},
                                {"generator", checkpoint.generator},
                                {"gossip", checkpoint.gossip}};
  if (!checkpoint.cuda_generator.empty()) sections["cuda_generator"] = checkpoint.cuda_generator;
  return Archive::pack(kKind, sections);
}

Checkpoint unpack_checkpoint(std::span<const std::byte> bytes) {
  const Archive archive(bytes, kKind);
  const auto copy = [&](std::string_view name) {
    const Archive::Section section = archive.get(name);
    return std::vector(section.begin(), section.end());
  };
  const auto head = load<Head>(archive.get("step", sizeof(Head)).data());
  if (head[0] < 0) throw Damaged("its step is negative");
  const Archive::Section data = archive.get("data");
  std::vector<std::uint64_t> position(data.size() / sizeof(std::uint64_t));
  const auto room = std::as_writable_bytes(std::span(position));
  std::ranges::copy(data.first(room.size()), room.begin());
  return {head[0],
          head[1] != 0,
          read_facts(text_of(archive.get("job"))),
          std::move(position),
          copy("generator"),
          copy("gossip"),
          archive.has("cuda_generator") ? copy("cuda_generator") : std::vector<std::byte>()};
}

Checkpoints::Checkpoints(const fs::path& folder, const std::string& peer, std::size_t state_bytes)
    : folder_(folder / "checkpoints"),
      peer_(peer),
      most_bytes_(kCopies * state_bytes + kSlackBytes),
      log_(peer) {}

std::optional<Checkpoint> Checkpoints::find(const Facts& facts, std::int64_t steps,
                                            const std::function<void(Checkpoint&)>& adapt) {
  std::vector<std::string> damage;
  for (const auto& [step, file] : list()) {
    const auto refuse = [&](const std::string& problem) {
      throw InvalidArgument(
          cat(file.string(), ": ", problem, " To start anew, add --fresh or pick another --out."));
    };
    Checkpoint checkpoint;
    try {
      const std::string text = read_file(file, most_bytes_);
      checkpoint = unpack_checkpoint(std::as_bytes(std::span(text)));
      adapt(checkpoint);
    } catch (const Damaged& error) {
      damage.push_back(cat(file.string(), ": ", error.what()));
      continue;
    } catch (const InvalidArgument& error) {
      refuse(error.what());
    }
    const auto mismatch = find_mismatch(checkpoint, facts, steps);
    if (checkpoint.finished && (mismatch || checkpoint.step == steps)) {
      log_.warn(cat("the job in ", folder_.parent_path().string(), " has finished, so this one ",
                    "starts from step 0 and removes that job's checkpoints. When it ends, it ",
                    "replaces the model and the summary too. To keep those two, stop this job ",
                    "and pick another --out."));
      return std::nullopt;
    }
    if (mismatch) refuse(cat("this is of another job, which has not finished: ", *mismatch, "."));
    for (const std::string& it : damage)
      log_.warn(cat(it, " Falling back to ", file.filename().string(), "."));
    last_ = step;
    return checkpoint;
  }
  if (damage.empty()) return std::nullopt;
  throw InvalidArgument(
      cat(join(damage, " "), " There is no earlier one. To start anew, add --fresh."));
}

void Checkpoints::remove_all() {
  for (const auto& [step, file] : list()) fs::remove(file);
}

void Checkpoints::save(const Checkpoint& checkpoint) {
  make_folder(folder_);
  remove_drafts();
  const std::vector<std::byte> bytes = pack_checkpoint(checkpoint);
  replace_file(file_of(checkpoint.step), text_of(bytes));
  if (last_ == checkpoint.step) return;
  std::error_code ignored;
  // A checkpoint of a later step has weights that this peer has given up since.
  for (const auto& [step, file] : list()) {
    if (step > checkpoint.step || (step < checkpoint.step && step != last_))
      fs::remove(file, ignored);
  }
  last_ = checkpoint.step;
}

fs::path Checkpoints::file_of(std::int64_t step) const {
  return folder_ / cat(peer_, "-", step, kExtension);
}

// Peers "a" and "a-1" both have files that start with "a-", so the whole name must fit.
std::optional<std::int64_t> Checkpoints::step_of(std::string_view name) const {
  if (name.size() <= peer_.size() + 1 + kExtension.size()) return std::nullopt;
  const auto step = parse_integer(
      name.substr(peer_.size() + 1, name.size() - peer_.size() - 1 - kExtension.size()));
  return step && *step >= 0 && file_of(*step).filename() == name ? step : std::nullopt;
}

std::map<std::int64_t, fs::path, std::greater<>> Checkpoints::list() const {
  std::map<std::int64_t, fs::path, std::greater<>> files;
  std::error_code missing;
  for (const auto& entry : fs::directory_iterator(folder_, missing)) {
    if (const auto step = step_of(entry.path().filename().string())) files[*step] = entry.path();
  }
  return files;
}

void Checkpoints::remove_drafts() const {
  std::error_code ignored;
  for (const auto& entry : fs::directory_iterator(folder_, ignored)) {
    const fs::path& file = entry.path();
    if (file.extension() == ".tmp" && step_of(file.stem().stem().string()))
      fs::remove(file, ignored);
  }
}

}  // namespace rumor::daemon
