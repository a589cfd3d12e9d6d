#pragma once

#include <rumor/options.h>

#include <deque>
#include <memory>
#include <string_view>
#include <vector>

#include "core/backend/update_rule.h"
#include "topology/graph.h"

namespace rumor {

class SyncProtocol;
struct Services;
struct ValidatedOptions;

/// What an update rule may depend on. It is the same on all peers of a run.
struct RuleContext {
  const ValidatedOptions& options;
  const Graph& graph;
  const Schedule& schedule;
};

/// A value of the option `algorithm`: a sync protocol joined to an update rule.
/// docs/tutorials/new-algorithm.md shows how to add one.
struct Algorithm {
  std::string_view name;
  /// Makes the sync protocol, which decides when peers exchange something, and with whom.
  std::unique_ptr<SyncProtocol> (*make_protocol)(Services& services);
  /// Makes the update rule. Throws InvalidArgument if the options do not suit the graph.
  UpdateRule (*make_rule)(const RuleContext& context);
  CodecUse codec_use;
  /// The options that it takes, among those that only some algorithms take. An entry such as
  /// "gamma=1" allows that one value.
  std::vector<std::string_view> options{};
  /// Options on which peers must agree under this algorithm, though not under all.
  std::vector<std::string_view> shared_options{};
  /// If set, it checks the options against each other, and sets those that others imply.
  void (*resolve_options)(Options& options) = nullptr;
  /// Whether peers average their gradients, so that a binding must call `reduce_gradients` before
  /// each optimizer step.
  bool reduces_gradients = false;
  /// Whether a round's payload goes to only one neighbour, on any graph.
  bool has_one_partner = false;
};

/// All registered algorithms, the built-in ones first.
const std::deque<Algorithm>& algorithms();

/// Ignores letter case. Throws InvalidArgument for an unknown name.
const Algorithm& find_algorithm(std::string_view name);

/// Adds an algorithm to this process. Call it before any thread makes a peer.
const Algorithm& register_algorithm(const Algorithm& algorithm);

}  // namespace rumor
