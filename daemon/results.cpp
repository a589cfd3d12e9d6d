#include "daemon/results.h"

#include <algorithm>
#include <fstream>
#include <nlohmann/json.hpp>

#include "algorithms/validated_options.h"
#include "core/util/text.h"
#include "runtime/util/files.h"

namespace rumor::daemon {
namespace {

using Json = nlohmann::ordered_json;

std::string dump(const Json& json, int indent = -1) {
  return json.dump(indent, ' ', false, Json::error_handler_t::replace);
}

}  // namespace

void RunLog::start(const Job& job, Objective objective, std::int64_t steps, std::int64_t first_step,
                   std::size_t samples, const std::vector<std::string>& neighbours,
                   const Stats& stats) {
  file_.start(ValidatedOptions(job.gossip), neighbours, stats,
              {{"steps", steps},
               {"first_step", first_step},
               {"samples", samples},
               {"model", job.model.kind},
               {"task", name_of(objective)},
               {"split", job.data.dirichlet ? cat("dirichlet ", *job.data.dirichlet) : "iid"}});
}

void RunLog::step(std::int64_t step, const Stretch& stretch, double rate, std::size_t members,
                  const Stats& stats) {
  Json own = {{"step", step},
              {"loss", stretch.losses / stretch.steps},
              {"accuracy", stretch.accuracies / stretch.steps},
              {"lr", rate}};
  if (stretch.test)
    own.update({{"test_accuracy", stretch.test->accuracy}, {"test_loss", stretch.test->loss}});
  file_.step(members, stats, own);
}

void RunLog::end(std::int64_t step, const Summary& summary, const Stats& stats) {
  file_.write("end", {{"step", step},
                      {"test_accuracy", summary.test.accuracy},
                      {"test_loss", summary.test.loss},
                      {"bytes_sent", stats.bytes_sent}});
}

void RunLog::stop(std::int64_t step) { file_.write("stop", {{"step", step}}); }

void RunLog::error(const std::string& message) { file_.write("error", {{"message", message}}); }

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
