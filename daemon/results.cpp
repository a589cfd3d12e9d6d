#include "daemon/results.h"

#include <fcntl.h>
#include <rumor/error.h>

#include <algorithm>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <nlohmann/json.hpp>

#include "algorithms/validated_options.h"
#include "core/util/text.h"
#include "runtime/util/files.h"
#include "runtime/util/log.h"

namespace rumor::daemon {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

RunLog::RunLog(const std::filesystem::path& folder, const std::string& peer)
    : path_(folder / (peer + ".jsonl")), peer_(peer) {
  make_folder(folder);
  file_ = Descriptor(open(path_.c_str(), O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666));
  if (file_.get() < 0)
    throw InvalidArgument(cat("cannot write ", path_.string(), ": ", std::strerror(errno), "."));
  claim_ = claim(path_);
  if (!claim_) {
    throw InvalidArgument(
        cat("a peer named ", quote(peer), " already runs in ", folder.string(),
            ", so its log and port are in use. Give each daemon its own --name."));
  }
}

void RunLog::start(const Job& job, Objective objective, std::int64_t steps, std::int64_t first_step,
                   std::size_t samples, const std::vector<std::string>& neighbours,
                   const Stats& stats) {
  start_ = std::chrono::steady_clock::now();
  const std::chrono::duration<double> now = std::chrono::system_clock::now().time_since_epoch();
  write(dump({{"event", "start"},
              {"format", kResultsFormat},
              {"unix_time", now.count()},
              {"peer", peer_},
              {"neighbours", neighbours},
              {"steps", steps},
              {"first_step", first_step},
              {"samples", samples},
              {"model", job.model.kind},
              {"task", name_of(objective)},
              {"parameters", stats.parameters},
              {"algorithm", job.gossip.algorithm},
              {"codec", job.gossip.codec},
              {"interval", stats.interval},
              {"overlap", ValidatedOptions(job.gossip).overlap},
              {"skew_correction", job.gossip.skew_correction},
              {"split", job.data.dirichlet ? cat("dirichlet ", *job.data.dirichlet) : "iid"},
              {"kernel", stats.kernel}}));
}

void RunLog::step(std::int64_t step, const Stretch& stretch, double rate, std::size_t members,
                  const Stats& stats) {
  Json line = {{"event", "step"},
               {"seconds", seconds()},
               {"step", step},
               {"members", members},
               {"loss", stretch.losses / stretch.steps},
               {"accuracy", stretch.accuracies / stretch.steps},
               {"disagreement", stats.disagreement},
               {"lr", rate},
               {"bytes_sent", stats.bytes_sent},
               {"interval", stats.interval},
               {"seconds_waiting", stats.seconds_waiting},
               {"rollbacks", stats.rollbacks}};
  if (stretch.test)
    line.update({{"test_accuracy", stretch.test->accuracy}, {"test_loss", stretch.test->loss}});
  write(dump(line));
}

void RunLog::end(std::int64_t step, const Summary& summary, const Stats& stats) {
  write(dump({{"event", "end"},
              {"seconds", seconds()},
              {"step", step},
              {"test_accuracy", summary.test.accuracy},
              {"test_loss", summary.test.loss},
              {"bytes_sent", stats.bytes_sent}}));
}

void RunLog::stop(std::int64_t step) {
  write(dump({{"event", "stop"}, {"seconds", seconds()}, {"step", step}}));
}

void RunLog::error(const std::string& message) {
  write(dump({{"event", "error"}, {"seconds", seconds()}, {"message", message}}));
}

double RunLog::seconds() const {
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start_).count();
}

void RunLog::write(const std::string& line) {
  const std::string text = line + '\n';
  const ssize_t written = ::write(file_.get(), text.data(), text.size());
  if (std::cmp_equal(written, text.size())) return;
  const int cause = written < 0 ? errno : ENOSPC;
  if (written > 0) std::ignore = ftruncate(file_.get(), lseek(file_.get(), 0, SEEK_END) - written);
  if (std::exchange(warned_, true)) return;
  Log(peer_).warn(
      cat("cannot write ", path_.string(), ": ", std::strerror(cause), ". Training goes on."));
}

bool has_other_sides_results(const std::filesystem::path& folder,
                             std::filesystem::file_time_type start, const std::string& peer,
                             const Summary& own) {
  const std::filesystem::path file = folder / "summary.json";
  std::error_code missing;
  if (std::filesystem::last_write_time(file, missing) < start || missing) return false;
  const Json summary = Json::parse(std::ifstream(file), nullptr, false);
  if (!summary.contains("left_out")) return false;
  const Json& left_out = summary["left_out"];
  return left_out.size() <= own.left_out.size() && std::ranges::count(left_out, Json(peer)) > 0;
}

void write_summary(const std::filesystem::path& folder, const Summary& summary) {
  Json peers = Json::array();
  for (const PeerTotals& peer : summary.peers) {
    peers.push_back({{"name", peer.name},
                     {"steps", peer.steps},
                     {"degree", peer.neighbours},
                     {"bytes_sent", peer.bytes_sent},
                     {"rollbacks", peer.rollbacks}});
  }
  const Json json = {{"format", kResultsFormat},
                     {"test_accuracy", summary.test.accuracy},
                     {"test_loss", summary.test.loss},
                     {"parameters", summary.parameters},
                     {"kernel", summary.kernel},
                     {"codec", summary.codec},
                     {"seconds", summary.seconds},
                     {"peers", peers},
                     {"lost", summary.lost},
                     {"left_out", summary.left_out},
                     {"task", name_of(summary.objective)}};
  replace_file(folder / "summary.json", dump(json, 2) + "\n");
}

// safetensors: the length of a JSON header, that header, then the tensors' bytes with no gaps.
void write_model(const std::filesystem::path& folder, std::vector<SavedTensor> tensors,
                 const Job& job, const Dataset& data) {
  // With the widest types first, every tensor is aligned for its type.
  std::ranges::stable_sort(tensors, std::greater(), [](const SavedTensor& tensor) {
    std::size_t item = tensor.bytes.size();
    for (const std::int64_t length : tensor.shape) item /= std::max<std::int64_t>(length, 1);
    return item;
  });
  Json header = {{"__metadata__",
                  {{"format", "pt"},
                   {"rumor_format", cat(kResultsFormat)},
                   {"model", job.model.kind},
                   {"input_shape", dump(data.shape)},
                   {"input_offset", dump(data.offset)},
                   {"input_scale", dump(data.scale)}}}};
  Json& metadata = header["__metadata__"];
  if (data.objective == Objective::kRegression) {
    metadata["output_offset"] = dump(data.output_offset);
    metadata["output_scale"] = dump(data.output_scale);
  }
  if (job.model.kind == "gpt") metadata["heads"] = cat(job.model.gpt.heads);
  std::size_t offset = 0;
  for (const SavedTensor& tensor : tensors) {
    header[tensor.name] = {{"dtype", tensor.dtype},
                           {"shape", tensor.shape},
                           {"data_offsets", {offset, offset + tensor.bytes.size()}}};
    offset += tensor.bytes.size();
  }
  std::string text = dump(header);
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const std::uint64_t length = text.size();

  std::vector<std::span<const std::byte>> pieces = {std::as_bytes(std::span(&length, 1)),
                                                    std::as_bytes(std::span(text))};
  for (const SavedTensor& tensor : tensors) pieces.push_back(tensor.bytes);
  replace_file(folder / "model.safetensors", pieces);
}

}  // namespace rumor::daemon
