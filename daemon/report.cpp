#include "daemon/report.h"

#include <ATen/core/grad_mode.h>

#include <algorithm>
#include <map>
#include <set>

#include "core/buffer/checksum.h"
#include "core/util/text.h"
#include "daemon/batch.h"

namespace rumor::daemon {
namespace {

constexpr std::size_t kTestBatch = 256;
constexpr std::size_t kTestBytes = 4096;

// What each peer gives to gather().
enum Column {
  kCorrect,
  kLoss,
  kShare,
  kShares,
  kModel,
  kSteps,
  kDegree,
  kBytes,
  kRollbacks,
  kColumns
};
using Row = std::vector<double>;

std::string safetensors_type(const std::string& name, const at::Tensor& tensor) {
  const std::map<at::ScalarType, std::string> types = {
      {at::kFloat, "F32"}, {at::kHalf, "F16"}, {at::kBFloat16, "BF16"}, {at::kDouble, "F64"},
      {at::kLong, "I64"},  {at::kInt, "I32"},  {at::kShort, "I16"},     {at::kChar, "I8"},
      {at::kByte, "U8"},   {at::kBool, "BOOL"}};
  const auto found = types.find(tensor.scalar_type());
  if (found == types.end()) {
    throw InvalidArgument(cat("tensor ", quote(name), " is of the type ", tensor.scalar_type(),
                              ", which model.safetensors cannot hold."));
  }
  return found->second;
}

std::span<const std::byte> bytes_of(const at::Tensor& tensor) {
  return {static_cast<const std::byte*>(tensor.data_ptr()), tensor.nbytes()};
}

double model_checksum(const Gossip::NamedTensors& state) {
  RunningChecksum sum;
  for (const auto& [name, tensor] : state) sum.add(bytes_of(tensor));
  return static_cast<double>(sum.finish() >> 12);
}

// Tests the model on the row's share of the samples, and fills in the correct answers and the
// summed loss.
void test(Model& model, const Dataset& data, Row& row, const std::function<void()>& between) {
  const at::NoGradGuard no_grad;
  model.set_training(false);
  row[kCorrect] = row[kLoss] = 0;
  const at::Device device = model.device();
  std::vector<std::size_t> batch;
  const std::size_t count = data.test.labels.size();
  // A sample of text has as many outputs as bytes.
  const std::size_t batch_size =
      data.objective == Objective::kLanguage ? kTestBytes / data.shape[0] + 1 : kTestBatch;
  const auto stride = static_cast<std::size_t>(row[kShares]);
  for (auto index = static_cast<std::size_t>(row[kShare]); index < count; index += stride) {
    batch.push_back(index);
    if (batch.size() < batch_size && index + stride < count) continue;
    between();
    const Batch loaded(data, data.test, std::exchange(batch, {}), device);
    const at::Tensor outputs = model.forward(loaded.inputs());
    row[kCorrect] += loaded.correct(outputs);
    row[kLoss] += loaded.loss(outputs, at::Reduction::Sum).item<double>();
  }
}

// Whether each share of the samples has been tested exactly once, on the same model as this peer's.
bool is_whole(const std::map<std::string, Row>& rows, const Row& own) {
  std::set<double> shares;
  for (const auto& [name, row] : rows) {
    if (row[kShares] == own[kShares] && row[kModel] == own[kModel]) shares.insert(row[kShare]);
  }
  return shares.size() == rows.size() && static_cast<double>(shares.size()) == own[kShares];
}

void list_peers(std::map<std::string, Row> rows, const std::vector<std::string>& names,
                Summary& summary) {
  const auto add = [&](const std::string& name, const Row& row) {
    const auto count = [&](Column column) { return static_cast<std::uint64_t>(row[column]); };
    summary.peers.push_back(
        {name, count(kSteps), count(kDegree), count(kBytes), count(kRollbacks)});
  };
  for (const std::string& name : names) {
    if (const auto row = rows.extract(name)) {
      add(name, row.mapped());
    } else {
      summary.lost.push_back(name);
    }
  }
  for (const auto& [name, row] : rows) add(name, row);
}

}  // namespace

Score test_share(Model& model, const Dataset& data, std::size_t share, std::size_t shares,
                 const std::function<void()>& between) {
  const std::size_t count = data.test.labels.size();
  shares = std::min(shares, count);
  share %= shares;
  Row row(kColumns);
  row[kShare] = static_cast<double>(share);
  row[kShares] = static_cast<double>(shares);
  test(model, data, row, between);
  model.set_training(true);
  const std::size_t tested = (count - share + shares - 1) / shares;
  return {100 * row[kCorrect] / static_cast<double>(tested),
          row[kLoss] / static_cast<double>(tested)};
}

void check_can_save(Model& model) {
  for (const auto& [name, tensor] : model.state()) safetensors_type(name, tensor);
}

Report::Report(Model& model, const Dataset& data, Gossip& gossip,
               const std::vector<std::string>& names, const std::function<void()>& between)
    : state_(model.state()) {
  for (auto& [name, tensor] : state_)
    tensor = tensor.detach().cpu().clone(at::MemoryFormat::Contiguous);
  const std::vector<std::string> members = gossip.members();
  Row own(kColumns);
  own[kShare] = static_cast<double>(std::ranges::find(members, gossip.name()) - members.begin());
  own[kShares] = static_cast<double>(members.size());
  own[kModel] = model_checksum(state_);
  test(model, data, own, between);

  const Stats stats = gossip.stats();
  own[kSteps] = static_cast<double>(stats.steps);
  own[kDegree] = static_cast<double>(gossip.neighbours().size());
  own[kBytes] = static_cast<double>(stats.bytes_sent);
  own[kRollbacks] = static_cast<double>(stats.rollbacks);
  std::map<std::string, Row> rows = gossip.gather(own);
  gossip.close();
  std::erase_if(rows, [](const auto& row) { return row.second.size() != kColumns; });
  list_peers(rows, names, summary);

  if (!is_whole(rows, own)) {
    const at::NoGradGuard no_grad;
    const Gossip::NamedTensors live = model.state();
    for (std::size_t i = 0; i < live.size(); ++i) live[i].second.copy_(state_[i].second);
    own[kShare] = 0;
    own[kShares] = 1;
    test(model, data, own, [] {});
    rows = {{gossip.name(), own}};
  }
  for (const auto& [name, row] : rows) {
    summary.test.accuracy += 100 * row[kCorrect];
    summary.test.loss += row[kLoss];
  }
  summary.test.accuracy /= static_cast<double>(data.test.labels.size());
  summary.test.loss /= static_cast<double>(data.test.labels.size());
  summary.objective = data.objective;
  summary.parameters = stats.parameters;
  summary.kernel = stats.kernel;
}

void Report::write(const std::filesystem::path& folder, const Job& job, const Dataset& data) const {
  std::vector<SavedTensor> saved;
  saved.reserve(state_.size());
  for (const auto& [name, tensor] : state_) {
    saved.push_back({name, safetensors_type(name, tensor), tensor.sizes().vec(), bytes_of(tensor)});
  }
  write_model(folder, std::move(saved), job, data);
  write_summary(folder, summary);
}

}  // namespace rumor::daemon
