#include <iostream>
#include <nlohmann/json.hpp>

#include "algorithms/algorithm.h"
#include "cli/commands.h"
#include "cli/table.h"
#include "core/codec/builtin/registry.h"
#include "core/util/text.h"

namespace rumor::cli {
namespace {

nlohmann::ordered_json describe_codec(std::string_view name) {
  const Codec codec(name);
  const CodecTraits& traits = codec.traits();
  nlohmann::ordered_json entry = {{"name", name}, {"origin", traits.origin}, {"bits", traits.bits}};
  entry["options"] = nlohmann::ordered_json::object();
  for (const auto& [key, fallback] : codec.options()) entry["options"][key] = fallback;
  for (const Algorithm& algorithm : algorithms()) {
    if (codec.suits(algorithm.codec_use)) entry["algorithms"].push_back(algorithm.name);
  }
  entry["gamma"] = traits.gamma > 0 ? nlohmann::ordered_json(traits.gamma) : nullptr;
  constexpr std::array kMemories = {"none", "residual", "momentum", "dgc"};
  entry["memory"] = kMemories[static_cast<int>(traits.memory)];
  entry["cuda_kernel"] = codec.blocks().kernel(0).has_value();
  return entry;
}

void print_codecs(const nlohmann::ordered_json& entries) {
  std::vector<TableRow> rows = {
      {"CODEC", "BITS PER VALUE", "ALGORITHMS (GAMMA)", "OPTIONS AND DEFAULTS"}};
  for (const auto& entry : entries) {
    std::vector<std::string> algorithms = entry["algorithms"];
    for (std::string& it : algorithms) {
      if (std::ranges::count(find_algorithm(it).options, "gamma") > 0)
        it += cat(" (", entry["gamma"].get<double>(), ")");
    }
    std::vector<std::string> options;
    for (const auto& it : entry["options"].items()) {
      options.push_back(cat(it.key(), "=", it.value().get<std::string>()));
    }
    rows.push_back({entry["name"], entry["bits"], join(algorithms), join(options, ",")});
  }
  std::cout << align(rows)
            << "\nWrite options after a colon, and exceptions after a semicolon:\n"
               "  \"topk:ratio=0.05; fp32 for size<4096; fp16 for *.bias; fp32 for last_layer\"\n";
}

}  // namespace

int list_codecs(bool json) {
  nlohmann::ordered_json entries;
  for (const std::string_view name : codec_names()) entries.push_back(describe_codec(name));
  if (json) {
    std::cout << entries.dump(2) << "\n";
  } else {
    print_codecs(entries);
  }
  return 0;
}

}  // namespace rumor::cli
