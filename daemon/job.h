#pragma once

#include <rumor/options.h>

#include <cstdint>
#include <filesystem>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace rumor::daemon {

/// What a model learns to predict.
enum class Objective { kClassification, kRegression, kLanguage };

std::string_view name_of(Objective objective);

struct GptSpec {
  std::int64_t context = 64;  ///< How many bytes it sees at once.
  std::int64_t width = 64;
  std::int64_t layers = 2;
  std::int64_t heads = 2;
};

struct ModelSpec {
  std::string kind;
  std::string place;  ///< Where the job file names it.
  std::vector<std::int64_t> hidden = {256};
  std::filesystem::path file;
  GptSpec gpt;
};

struct DataSpec {
  std::filesystem::path path;
  std::optional<double> dirichlet;  ///< The concentration of a skewed split; none for iid.
  bool normalise = true;
  std::optional<Objective> objective{};  ///< If none, the labels decide.
  std::int64_t context = 0;              ///< For text: the bytes of input in a sample.
};

struct OptimizerSpec {
  std::string kind = "sgd";
  double lr = 0.05;
  double momentum = 0;
  bool nesterov = false;
  double weight_decay = 0;
  double beta1 = 0.9;
  double beta2 = 0.999;
  double eps = 1e-8;
  bool cosine = false;
  std::int64_t warmup_steps = 0;

  /// The learning rate at `step`, counted from 0, in a run of `steps` steps.
  double rate_at(std::int64_t step, std::int64_t steps) const;
};

struct DeviceSpec {
  bool is_cuda = false;
  std::optional<int> index{};  ///< The N of `cuda:N`.
  std::string place{};         ///< Where the job file names it.
};

struct Job {
  ModelSpec model;
  DataSpec data;
  OptimizerSpec optimizer;
  DeviceSpec device;
  std::int64_t batch_size = 64;
  std::int64_t steps = 0;  ///< Used if there are no `epochs`.
  std::optional<double> epochs;
  std::uint64_t seed = 0;
  std::int64_t log_every = 10;
  std::int64_t test_every = 0;          ///< With 0, only at the end.
  std::int64_t checkpoint_every = 100;  ///< With 0, only when the job is cut short.
  Options gossip;

  /// The steps that each peer takes. In an epoch, all peers together see as many samples as there
  /// are.
  std::int64_t total_steps(std::size_t samples, std::size_t peers) const;
};

/// Reads a job file and applies overrides such as `gossip.codec=minmax4`.
/// Throws InvalidArgument, with file and line, at its first mistake.
Job read_job(const std::filesystem::path& file, const std::vector<std::string>& overrides);

}  // namespace rumor::daemon
