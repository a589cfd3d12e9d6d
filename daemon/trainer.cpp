#include "daemon/trainer.h"

#include <torch/optim/adam.h>
#include <torch/optim/adamw.h>
#include <torch/optim/sgd.h>
#include <torch/utils.h>

#include <cmath>
#include <map>

#include "core/checksum.h"
#include "core/text.h"
#include "daemon/data/split.h"
#include "daemon/models.h"
#include "runtime/discovery.h"
#include "runtime/log.h"

namespace rumor::daemon {
namespace {

namespace optim = torch::optim;

constexpr std::size_t kTestBatch = 256;

template <typename Adam, typename AdamOptions>
std::unique_ptr<optim::Optimizer> make_adam(const OptimizerSpec& spec,
                                            const std::vector<at::Tensor>& parameters) {
  return std::make_unique<Adam>(parameters, AdamOptions(spec.lr)
                                                .betas({spec.beta1, spec.beta2})
                                                .eps(spec.eps)
                                                .weight_decay(spec.weight_decay));
}

std::unique_ptr<optim::Optimizer> make_optimizer(const OptimizerSpec& spec,
                                                 const std::vector<at::Tensor>& parameters) {
  if (spec.kind == "adam") return make_adam<optim::Adam, optim::AdamOptions>(spec, parameters);
  if (spec.kind == "adamw") return make_adam<optim::AdamW, optim::AdamWOptions>(spec, parameters);
  return std::make_unique<optim::SGD>(parameters, optim::SGDOptions(spec.lr)
                                                      .momentum(spec.momentum)
                                                      .nesterov(spec.nesterov)
                                                      .weight_decay(spec.weight_decay));
}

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

class Trainer {
 public:
  Trainer(const Job& job, const Placement& placement, RunLog& log)
      : job_(job), log_(log), data_(load_dataset(job.data)) {
    const std::size_t peers = placement.topology.names.size();
    shard_ = split_samples(data_.train.labels, peers, job.data.dirichlet, job.seed)[placement.rank];
    steps_ = job.total_steps(data_.train.labels.size(), peers);
    // One seed gives all peers the same starting weights, which then need not be sent.
    torch::manual_seed(job.seed);
    model_ = make_model(job.model, data_);
    for (const auto& [name, tensor] : model_->state()) safetensors_type(name, tensor);
    torch::manual_seed(Random(job.seed, placement.rank).next());
    optimizer_ = make_optimizer(job.optimizer, model_->parameters());
    gossip_ = model_->gossip(*optimizer_, job.gossip);
  }

  Summary run(const std::filesystem::path& folder) {
    try {
      log_.start(job_, steps_, shard_.size(), gossip_->neighbours(), gossip_->stats());
      compare_with_peers();
      take_steps();
      gossip_->average();
      const Summary summary = summarize();
      gossip_->close();
      save_model(folder);
      write_summary(folder, summary);
      log_.end(summary, gossip_->stats());
      return summary;
    } catch (const std::exception& error) {
      gossip_->abort(error.what());
      throw;
    }
  }

 private:
  std::pair<at::Tensor, at::Tensor> load(const Samples& samples,
                                         const std::vector<std::size_t>& indices) const {
    if (job_.gossip.interrupted && job_.gossip.interrupted()) throw Interrupted("interrupted.");
    gossip_->check();
    std::vector<std::int64_t> shape = data_.shape;
    shape.insert(shape.begin(), static_cast<std::int64_t>(indices.size()));
    const at::Tensor inputs = at::empty(shape, at::kFloat);
    data_.gather(samples, indices, inputs.data_ptr<float>());
    const at::Tensor labels = at::empty({shape[0]}, at::kLong);
    std::ranges::transform(indices, labels.data_ptr<std::int64_t>(),
                           [&](std::size_t index) { return samples.labels[index]; });
    return {inputs, labels};
  }

  // Each peer trains and tests on its share of what it takes to be one data set. A value that
  // differs on any peer differs from the mean on all.
  void compare_with_peers() {
    const auto fingerprint = [](const auto& values) {
      return static_cast<double>(checksum(std::as_bytes(std::span(values))) >> 32);
    };
    const auto inputs = [&](const Samples& samples) {
      return std::visit(fingerprint, samples.inputs.values);
    };
    const std::vector<double> own = {
        inputs(data_.train) + fingerprint(data_.train.labels),
        inputs(data_.test) + fingerprint(data_.test.labels), job_.data.normalise ? 1.0 : 0.0,
        fingerprint(cat(job_.seed, " ", job_.data.dirichlet.value_or(0)))};
    const std::vector<double> mean = gossip_->mean(own);
    const std::vector<const char*> required = {"training data", "test data", "data.normalise"};
    for (std::size_t i = 0; i < required.size(); ++i) {
      if (mean[i] != own[i]) {
        throw PeerFailure(cat("the peers differ in their ", required[i],
                              ". Give each the same job and the whole data set."));
      }
    }
    if (mean.back() != own.back() && gossip_->rank() == 0) {
      Log(gossip_->name()).warn("the peers differ in seed or data.split, so their shards overlap.");
    }
  }

  void take_steps() {
    BatchSampler sampler(shard_, Random(job_.seed + 1, gossip_->rank()));
    model_->set_training(true);
    double loss_sum = 0;
    double losses = 0;
    for (std::int64_t step = 0; step < steps_; ++step) {
      const double rate = job_.optimizer.rate_at(step, steps_);
      for (auto& group : optimizer_->param_groups()) group.options().set_lr(rate);
      const auto [inputs, labels] = load(data_.train, sampler.next(job_.batch_size));
      optimizer_->zero_grad();
      const at::Tensor loss = at::cross_entropy_loss(model_->forward(inputs), labels);
      loss.backward();
      optimizer_->step();
      gossip_->step();

      loss_sum += loss.item<double>();
      ++losses;
      if ((step + 1) % job_.log_every == 0 || step + 1 == steps_) {
        log_.step(loss_sum / losses, rate, gossip_->stats());
        loss_sum = losses = 0;
      }
    }
  }

  // All peers hold the same model by now, so each tests it on a share of the samples.
  // Returns the correct answers and the summed loss.
  std::vector<double> test() {
    const at::NoGradGuard no_grad;
    model_->set_training(false);
    std::vector<double> totals(2);
    std::vector<std::size_t> batch;
    const std::size_t count = data_.test.labels.size();
    for (std::size_t index = gossip_->rank(); index < count; index += gossip_->size()) {
      batch.push_back(index);
      if (batch.size() < kTestBatch && index + gossip_->size() < count) continue;
      const auto [inputs, labels] = load(data_.test, std::exchange(batch, {}));
      const at::Tensor logits = model_->forward(inputs);
      totals[0] += logits.argmax(1).eq(labels).sum().item<double>();
      totals[1] += at::cross_entropy_loss(logits, labels, {}, at::Reduction::Sum).item<double>();
    }
    return totals;
  }

  Summary summarize() {
    // One mean() sums the test results and gathers the totals: each peer fills only its own slots.
    std::vector<double> sums = test();
    const Stats stats = gossip_->stats();
    const std::size_t first_slot = sums.size();
    for (int rank = 0; rank < gossip_->size(); ++rank) {
      for (const std::uint64_t total :
           {stats.steps, gossip_->neighbours().size(), stats.bytes_sent, stats.rollbacks}) {
        sums.push_back(rank == gossip_->rank() ? static_cast<double>(total) : 0);
      }
    }
    sums = gossip_->mean(sums);
    for (double& sum : sums) sum *= gossip_->size();

    const auto samples = static_cast<double>(data_.test.labels.size());
    Summary summary{.test_accuracy = 100 * std::round(sums[0]) / samples,
                    .test_loss = sums[1] / samples,
                    .parameters = stats.parameters,
                    .kernel = stats.kernel,
                    .codec = job_.gossip.codec,
                    .seconds = log_.seconds()};
    std::size_t slot = first_slot;
    const auto next = [&] { return static_cast<std::uint64_t>(std::llround(sums[slot++])); };
    for (const std::string& name : gossip_->names()) {
      summary.peers.push_back({name, next(), next(), next(), next()});
    }
    return summary;
  }

  void save_model(const std::filesystem::path& folder) const {
    Gossip::NamedTensors state = model_->state();
    std::vector<SavedTensor> saved;
    for (auto& [name, tensor] : state) {
      tensor = tensor.detach().contiguous();
      saved.push_back({name,
                       safetensors_type(name, tensor),
                       tensor.sizes().vec(),
                       {static_cast<const std::byte*>(tensor.data_ptr()), tensor.nbytes()}});
    }
    write_model(folder, std::move(saved), job_, data_);
  }

  const Job& job_;
  RunLog& log_;
  Dataset data_;
  Shard shard_;
  std::int64_t steps_ = 0;
  std::unique_ptr<Model> model_;
  std::unique_ptr<optim::Optimizer> optimizer_;
  std::unique_ptr<Gossip> gossip_;
};

}  // namespace

Summary train(const Job& job, const std::filesystem::path& folder) {
  const Placement placement = discover(job.gossip);
  RunLog log(folder, placement.name());
  try {
    return Trainer(job, placement, log).run(folder);
  } catch (const c10::Error& error) {
    log.error(error.what_without_backtrace());
    throw Error(error.what_without_backtrace());
  } catch (const std::exception& error) {
    log.error(error.what());
    throw;
  }
}

}  // namespace rumor::daemon
