#include "daemon/job.h"

#include <rumor/error.h>

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

#include "algorithms/option_table.h"
#include "algorithms/preset.h"
#include "algorithms/validated_options.h"
#include "core/util/overloaded.h"
#include "core/util/text.h"
#include "runtime/admin/metrics.h"
#include "topology/yaml.h"

namespace rumor::daemon {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kMaxSteps = 1'000'000'000;

// Looks beside the job file first, then in the working directory.
fs::path read_path(const Setting& setting, const fs::path& job_file) {
  fs::path path = setting.text();
  if (setting.scalar.starts_with("~/")) {
    path = fs::path(environment_variable("HOME")) / setting.scalar.substr(2);
  }
  std::error_code ignored;
  fs::path beside = job_file.parent_path() / path;
  if (fs::exists(beside, ignored)) return beside;
  if (fs::exists(path, ignored)) return path;
  setting.refuse(cat(quote(path.string()), " does not exist",
                     path.is_absolute() ? "." : ", beside the job file or in this directory."));
}

GptSpec read_gpt(const Setting& spec) {
  spec.allow_keys({"kind", "context", "width", "layers", "heads"});
  GptSpec gpt;
  for (const Setting& it : spec.children) {
    if (it.key == "context") gpt.context = it.integer(1, 1 << 16);
    if (it.key == "width") gpt.width = it.integer(1, 1 << 14);
    if (it.key == "layers") gpt.layers = it.integer(1, 256);
    if (it.key == "heads") gpt.heads = it.integer(1, 256);
  }
  if (gpt.width % gpt.heads != 0)
    spec.refuse(
        cat("width is ", gpt.width, ", but must be a multiple of the ", gpt.heads, " heads."));
  return gpt;
}

ModelSpec read_model(const Setting& setting, const fs::path& job_file) {
  const Setting spec = setting.with_kind();
  spec.allow_keys({"kind", "hidden", "file", "context", "width", "layers", "heads"});
  ModelSpec model;
  model.kind = spec.require("kind").keyword({"mlp", "lenet", "resnet20", "gpt", "torchscript"});
  model.place = spec.place;
  if (model.kind == "torchscript") {
    spec.allow_keys({"kind", "file"});
    model.file = read_path(spec.require("file"), job_file);
  } else if (model.kind == "gpt") {
    model.gpt = read_gpt(spec);
  } else if (model.kind != "mlp") {
    spec.allow_keys({"kind"});
  } else {
    spec.allow_keys({"kind", "hidden"});
    if (const Setting* hidden = spec.find("hidden")) {
      model.hidden.clear();
      for (const Setting& width : hidden->list()) model.hidden.push_back(width.integer(1, 1 << 20));
    }
  }
  return model;
}

DataSpec read_text_data(const Setting& spec, const GptSpec& gpt, const fs::path& job_file) {
  spec.allow_keys({"path"});
  return {.path = read_path(spec.require("path"), job_file),
          .dirichlet = std::nullopt,
          .objective = Objective::kLanguage,
          .context = gpt.context};
}

DataSpec read_data(const Setting& spec, const fs::path& job_file) {
  spec.allow_keys({"path", "split", "normalise", "task"});
  DataSpec data;
  if (const Setting* task = spec.find("task")) {
    const bool regresses = task->keyword({"classification", "regression"}) == "regression";
    data.objective = regresses ? Objective::kRegression : Objective::kClassification;
  }
  if (const Setting* split = spec.find("split")) {
    if (split->kind == Setting::Kind::kMap) {
      split->allow_keys({"dirichlet"});
      data.dirichlet = split->require("dirichlet").number(1e-3, 1e6);
    } else if (lowercase(split->text()) != "iid") {
      split->refuse(
          cat("unknown split ", quote(split->scalar), ". Write iid or {dirichlet: 0.1}."));
    }
  }
  if (const Setting* normalise = spec.find("normalise")) data.normalise = normalise->boolean();
  data.path = read_path(spec.require("path"), job_file);
  return data;
}

OptimizerSpec read_optimizer(const Setting& setting) {
  const Setting spec = setting.with_kind();
  OptimizerSpec optimizer;
  if (const Setting* kind = spec.find("kind"))
    optimizer.kind = kind->keyword({"sgd", "adam", "adamw"});
  Setting::Words keys = {"kind", "lr", "weight_decay", "schedule", "warmup_steps"};
  if (optimizer.kind == "sgd") {
    keys.insert(keys.end(), {"momentum", "nesterov"});
  } else {
    keys.insert(keys.end(), {"betas", "eps"});
    optimizer.lr = 1e-3;
    if (optimizer.kind == "adamw") optimizer.weight_decay = 0.01;
  }
  spec.allow_keys(keys);

  for (const Setting& it : spec.children) {
    if (it.key == "lr") optimizer.lr = it.number(0, 1e6);
    if (it.key == "weight_decay") optimizer.weight_decay = it.number(0, 1e3);
    if (it.key == "schedule") optimizer.cosine = it.keyword({"constant", "cosine"}) == "cosine";
    if (it.key == "warmup_steps") optimizer.warmup_steps = it.integer(0, kMaxSteps);
    if (it.key == "momentum") optimizer.momentum = it.number(0, 1);
    if (it.key == "nesterov") optimizer.nesterov = it.boolean();
    if (it.key == "eps") optimizer.eps = it.number(0, 1);
    if (it.key == "betas") {
      if (it.list().size() != 2) it.refuse("betas must be two numbers, as in [0.9, 0.999].");
      optimizer.beta1 = it.children[0].number(0, 0.999999);
      optimizer.beta2 = it.children[1].number(0, 0.999999);
    }
  }
  if (optimizer.nesterov && optimizer.momentum == 0)
    spec.refuse("nesterov needs a momentum above 0.");
  return optimizer;
}

DeviceSpec read_device(const Setting& setting) {
  constexpr std::string_view kNumbered = "cuda:";
  const std::string name = lowercase(setting.text());
  if (name == "cpu" || name == "cuda") return {.is_cuda = name == "cuda", .place = setting.place};
  const auto index =
      name.starts_with(kNumbered) ? parse_integer(name.substr(kNumbered.size())) : std::nullopt;
  if (!index || *index < 0 || *index > INT_MAX) {
    setting.refuse(cat("device is ", quote(setting.scalar),
                       ", but must be cpu, cuda, or cuda:N with the number of a GPU."));
  }
  return {.is_cuda = true, .index = static_cast<int>(*index), .place = setting.place};
}

std::string read_graph_text(Setting graph, const fs::path& job_file) {
  for (Setting& it : graph.children) {
    if (it.key == "file") it.scalar = read_path(it, job_file);
  }
  return to_yaml_value(graph);
}

void read_option(const Setting& setting, Options& options) {
  const Overloaded read = {
      [&](bool& value) { value = setting.boolean(); },
      [&](int& value) { value = static_cast<int>(setting.integer(0, INT_MAX)); },
      [&](std::uint64_t& value) { value = setting.integer(0, INT64_MAX); },
      [&](double& value) { value = setting.number(0, 1e9); },
      [&](std::optional<double>& value) { value = setting.number(0, 1e9); },
      [&](auto& value) { value = setting.text(); }};
  const auto option = std::ranges::find(option_table(), setting.key, &OptionInfo::name);
  std::visit([&](auto field) { read(options.*field); }, option->field);
}

Setting::Words gossip_keys() {
  Setting::Words keys;
  for (const OptionInfo& option : option_table()) {
    if (option.has(OptionInfo::kJobKey)) keys.emplace_back(option.name);
  }
  return keys;
}

void refuse_misplaced_gossip_keys(const Setting& root) {
  for (const auto& key : gossip_keys()) {
    if (const Setting* it = root.find(key))
      it->refuse(cat(quote(key), " belongs under \"gossip\". With --set, write gossip.", key, "."));
  }
}

Options read_gossip(const Setting& spec, const fs::path& job_file) {
  spec.allow_keys(gossip_keys());
  // The algorithm and the preset come first, because the other options are checked against them.
  std::vector<Setting> settings = spec.children;
  std::ranges::stable_partition(
      settings, [](const Setting& it) { return it.key == "algorithm" || it.key == "preset"; });
  Options options;
  for (const Setting& it : settings) {
    options.keep_defaults.insert(it.key);
    if (it.key == "graph") {
      options.graph = read_graph_text(it, job_file);
    } else {
      read_option(it, options);
    }
    // Validating after each key lets an error name the line that caused it.
    try {
      const ValidatedOptions checked(options);
      parse_metrics_address(options.metrics);
    } catch (const InvalidArgument& error) {
      it.refuse(error.what());
    }
  }
  return with_preset(options);
}

}  // namespace

std::string_view name_of(Objective objective) {
  if (objective == Objective::kLanguage) return "language";
  return objective == Objective::kRegression ? "regression" : "classification";
}

double OptimizerSpec::rate_at(std::int64_t step, std::int64_t steps) const {
  if (step < warmup_steps) {
    return lr * static_cast<double>(step + 1) / static_cast<double>(warmup_steps);
  }
  if (!cosine) return lr;
  const double progress =
      static_cast<double>(step - warmup_steps) / static_cast<double>(steps - warmup_steps);
  return lr * (1 + std::cos(std::numbers::pi * progress)) / 2;
}

std::int64_t Job::total_steps(std::size_t samples, std::size_t peers) const {
  if (!epochs) return steps;
  const auto together = static_cast<double>(batch_size * peers);
  return static_cast<std::int64_t>(std::ceil(*epochs * static_cast<double>(samples) / together));
}

Job read_job(const fs::path& file, const std::vector<std::string>& overrides) {
  Setting root = read_yaml_file(file);
  for (const std::string& assignment : overrides) {
    apply_override(root, assignment);
    // An override of the run's length replaces the file's, in either unit.
    const std::string key = lowercase(trim(split(assignment, '=')[0]));
    if (key != "steps" && key != "epochs") continue;
    std::erase_if(root.children, [&](const Setting& it) {
      return it.key == (key == "steps" ? "epochs" : "steps");
    });
  }
  if (root.kind == Setting::Kind::kMap) refuse_misplaced_gossip_keys(root);
  root.allow_keys({"model", "data", "optimizer", "device", "batch_size", "steps", "epochs", "seed",
                   "log_every", "test_every", "checkpoint_every", "gossip"});

  Job job;
  job.model = read_model(root.require("model"), file);
  for (const Setting& it : root.children) {
    if (it.key == "optimizer") job.optimizer = read_optimizer(it);
    if (it.key == "device") job.device = read_device(it);
    if (it.key == "batch_size") job.batch_size = it.integer(1, 1 << 20);
    if (it.key == "steps") job.steps = it.integer(0, kMaxSteps);
    if (it.key == "epochs") job.epochs = it.number(0, 1e6);
    if (it.key == "seed") job.seed = it.integer(0, INT64_MAX);
    if (it.key == "log_every") job.log_every = it.integer(1, kMaxSteps);
    if (it.key == "test_every") job.test_every = it.integer(0, kMaxSteps);
    if (it.key == "checkpoint_every") job.checkpoint_every = it.integer(0, kMaxSteps);
    if (it.key == "gossip" && it.kind != Setting::Kind::kNothing)
      job.gossip = read_gossip(it, file);
  }
  job.gossip.seed = job.seed;
  const Setting* steps = root.find("steps");
  if (steps != nullptr && job.epochs) steps->refuse("both steps and epochs are set. Keep one.");
  if (steps == nullptr && !job.epochs) root.refuse("the job has no length. Set steps or epochs.");
  const Setting& data = root.require("data");
  job.data =
      job.model.kind == "gpt" ? read_text_data(data, job.model.gpt, file) : read_data(data, file);
  return job;
}

}  // namespace rumor::daemon
