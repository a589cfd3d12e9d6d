#include "daemon/job_fingerprint.h"

#include <fmt/format.h>

#include "algorithms/option_table.h"
#include "algorithms/validated_options.h"
#include "core/buffer/checksum.h"
#include "core/util/overloaded.h"
#include "core/util/text.h"
#include "runtime/util/files.h"

namespace rumor::daemon {
namespace {

template <typename Values>
std::uint64_t checksum_of(const Values& values) {
  return checksum(std::as_bytes(std::span(values)));
}

std::string fingerprint(const Samples& samples) {
  // Checkpoints of format 1 record the checksum of float64 values as rounded to float32.
  const auto of_rounded = [](const std::vector<double>& it) {
    return checksum_of(std::vector<float>(it.begin(), it.end()));
  };
  const auto inputs =
      std::visit(Overloaded{of_rounded, [](const auto& it) { return checksum_of(it); }},
                 samples.inputs.values);
  const auto outputs =
      samples.targets.empty() ? checksum_of(samples.labels) : checksum_of(samples.targets);
  return fmt::format("checksum {:x}", inputs + outputs);
}

std::string describe(const ModelSpec& model) {
  if (model.kind == "mlp") return cat("mlp [", join(model.hidden), "]");
  if (model.kind == "gpt") {
    const auto [context, width, layers, heads] = model.gpt;
    return cat("gpt with context ", context, ", width ", width, ", layers ", layers, ", heads ",
               heads);
  }
  if (model.file.empty()) return model.kind;
  return fmt::format("{} with checksum {:x}", model.kind,
                     checksum_of(read_file(model.file, SIZE_MAX)));
}

std::string describe(const OptimizerSpec& it) {
  const std::string own =
      it.kind == "sgd"
          ? fmt::format("momentum {:.12g}{}", it.momentum, it.nesterov ? ", nesterov" : "")
          : fmt::format("betas {:.12g} {:.12g}, eps {:.12g}", it.beta1, it.beta2, it.eps);
  return fmt::format("{}, lr {:.12g}, {}, weight_decay {:.12g}, warmup_steps {}", it.kind, it.lr,
                     own, it.weight_decay, it.warmup_steps);
}

}  // namespace

Facts shared_facts(const Job& job, const Dataset& data) {
  return {{"training data", fingerprint(data.train)},
          {"test data", fingerprint(data.test)},
          {"data.normalise", job.data.normalise ? "true" : "false"}};
}

Facts soft_facts(const Job& job) {
  return {{"optimizer", cat(describe(job.optimizer), job.optimizer.cosine ? ", cosine" : "")}};
}

std::string describe_schedule(const Job& job, std::int64_t steps) {
  return job.optimizer.cosine ? cat("cosine over ", steps, " steps") : "constant";
}

Facts resumable_facts(const Job& job, Facts shared, const Topology& topology, std::int64_t steps) {
  const ValidatedOptions options(job.gossip);
  shared.insert(
      {{"model", describe(job.model)},
       {"optimizer", describe(job.optimizer)},
       {"optimizer.schedule", describe_schedule(job, steps)},
       {"data.split", job.data.dirichlet ? cat("dirichlet ", *job.data.dirichlet) : "iid"},
       {"seed", cat(job.seed)},
       {"batch_size", cat(job.batch_size)},
       {"peers", cat(topology.names.size())},
       {"graph", fmt::format("checksum {:x}", checksum_of(topology.graph.edges()))}});
  for (const OptionInfo& option : option_table()) {
    if (option.has(OptionInfo::kFingerprint))
      shared[cat("gossip.", option.name)] = option.text(options);
  }
  // Checkpoints of format 1 record this option as part of another.
  if (options.skew_correction) shared["gossip.overlap"] += ", with skew_correction";
  if (const std::string mixing = topology.graph.describe_mixing(); !mixing.empty()) {
    shared["graph"] += fmt::format(" and {:x}", checksum_of(mixing));
  }
  return shared;
}

}  // namespace rumor::daemon
