#include "algorithms/validated_options.h"

#include <rumor/error.h>

#include <algorithm>

#include "core/util/text.h"
#include "topology/graph.h"

namespace rumor {
namespace {

constexpr double kDay = 86'400;

std::string keyword(std::string_view option, const std::string& value,
                    const std::vector<std::string_view>& choices) {
  std::string word = lowercase(trim(value));
  if (std::ranges::find(choices, word) == choices.end()) {
    throw InvalidArgument(cat("unknown ", option, " ", quote(value), ". ", suggest(word, choices)));
  }
  return word;
}

template <typename Number>
Number within(std::string_view option, Number value, Number least, Number most) {
  if (!(value >= least && value <= most)) {
    throw InvalidArgument(
        cat(option, " is ", value, ", but must be from ", least, " to ", most, "."));
  }
  return value;
}

std::size_t interval_of(const std::string& text) {
  if (lowercase(trim(text)) == "auto") return 0;
  const auto rounds = parse_integer(trim(text));
  if (!rounds)
    throw InvalidArgument(
        cat("interval is ", quote(text), ", but must be a whole number or auto."));
  return within<std::int64_t>("interval", *rounds, 1, ValidatedOptions::kMaxInterval);
}

Compression compression_of(const Options& options) {
  Compression compression(options.codec, parse_algorithm(options.algorithm),
                          options.extra_codecs.get());
  compression.gamma = within("gamma", options.gamma, 0.0, 1.0);
  compression.float_steps =
      within("float_steps", options.float_steps, 0, ValidatedOptions::kMaxFloatSteps);
  compression.seed = options.seed;
  const bool idle_gamma = options.gamma == 1 && compression.algorithm() == Algorithm::kLowPrecision;
  if (options.gamma > 0 && compression.algorithm() != Algorithm::kChoco && !idle_gamma) {
    throw InvalidArgument("gamma is set, but only the algorithm choco has one.");
  }
  compression.corrects_skew = options.skew_correction;
  if (options.skew_correction &&
      (compression.algorithm() != Algorithm::kLowPrecision || options.staleness > 0)) {
    throw InvalidArgument("skew_correction needs the algorithm low_precision, and no staleness.");
  }
  return compression;
}

}  // namespace

ValidatedOptions::ValidatedOptions(const Options& options)
    : compression(compression_of(options)),
      interval(interval_of(options.interval.text())),
      overlap(options.overlap && !options.skew_correction),
      broadcast(keyword("init", options.init, {"broadcast", "keep"}) == "broadcast"),
      failure_timeout(within("failure_timeout", options.failure_timeout, 0.1, kDay)),
      start_timeout(within("start_timeout", options.start_timeout, 0.1, 7 * kDay)),
      threads(within("threads", options.threads, 0, 1024)),
      stream(options.stream),
      staleness(within("staleness", options.staleness, 0, kMaxStaleness)),
      min_peers(within<int>("min_peers", options.min_peers, 1, kMaxPeers)),
      terms(options.terms) {
  std::size_t bytes = 0;
  for (const auto& [name, value] : terms) bytes += 1 + name.size() + value.size();
  within<std::size_t>("the size of terms", bytes, 0, kMaxTermsBytes);
  if (reduces() && (interval != 1 || staleness > 0)) {
    throw InvalidArgument(cat(interval != 1 ? "interval" : "staleness",
                              " is set, but the algorithm ",
                              "allreduce waits for all gradients at every step."));
  }
}

std::string ValidatedOptions::interval_text() const {
  return interval == 0 ? "auto" : cat(interval);
}

std::vector<std::pair<std::string, std::string>> ValidatedOptions::shared() const {
  std::vector<std::pair<std::string, std::string>> all = {
      {"algorithm", std::string(name_of(compression.algorithm()))},
      {"codec", compression.spec()},
      {"gamma", shortest(compression.gamma)},
      {"float_steps", cat(compression.float_steps)},
      {"interval", interval_text()},
      {"skew_correction", compression.corrects_skew ? "true" : "false"},
      {"overlap", overlap ? "true" : "false"},
      {"staleness", cat(staleness)},
      {"init", broadcast ? "broadcast" : "keep"},
      {"failure_timeout", cat(failure_timeout)}};
  if (reduces()) all.emplace_back("seed", cat(compression.seed));
  for (const auto& [name, value] : terms) all.emplace_back(cat("term ", quote(name)), value);
  return all;
}

}  // namespace rumor
