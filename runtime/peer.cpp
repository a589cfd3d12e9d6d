#include <rumor/peer.h>

#include <tuple>

#include "algorithms/tree_mean.h"
#include "core/text.h"
#include "runtime/session.h"

namespace rumor {

Peer::Peer(const std::vector<TensorView>& tensors, const Options& options)
    : session_(std::make_unique<Session>(tensors, options)) {}

Peer::~Peer() {
  if (session_->is_forked()) {
    // Destroying it would wait for threads that this process does not have.
    std::ignore = session_.release();
  } else if (session_->is_unwinding()) {
    abort("an exception ended it.");
  } else {
    close();
  }
}

int Peer::rank() const { return static_cast<int>(session_->placement().rank); }
int Peer::size() const { return static_cast<int>(names().size()); }
const std::string& Peer::name() const { return session_->placement().name(); }
const std::vector<std::string>& Peer::names() const { return session_->placement().topology.names; }
Stats Peer::stats() const { return session_->stats(); }

std::vector<std::string> Peer::neighbours() const {
  std::vector<std::string> found;
  for (const Rank neighbour : session_->placement().topology.graph.neighbours(rank())) {
    found.push_back(names()[neighbour]);
  }
  return found;
}

void Peer::step() { session_->call(StepCall{}); }
void Peer::check() { session_->call(std::nullopt); }
void Peer::average() { session_->call(CollectiveCall{Purpose::kAverage}); }

std::vector<Array> Peer::averaged() {
  return unpack_mean(session_->layout(), session_->call(CollectiveCall{Purpose::kPreview}).payload);
}

double Peer::mean(double value) { return mean(std::vector{value})[0]; }

std::vector<double> Peer::mean(std::vector<double> values) {
  if (values.size() > kMaxMeanValues) {
    throw InvalidArgument(
        cat("mean() got ", values.size(), " values; the limit is ", kMaxMeanValues, "."));
  }
  return session_->call(CollectiveCall{Purpose::kMean, std::move(values)}).values;
}

void Peer::use_stream(void* stream) { session_->use_stream(stream); }
void Peer::resync() { session_->call(ResyncCall{}); }
void Peer::rebind(const std::vector<TensorView>& tensors) { session_->rebind(tensors); }

std::vector<Array> Peer::replica(const std::string& neighbour) {
  const std::vector<std::string> choices = neighbours();
  if (std::ranges::find(choices, neighbour) == choices.end()) {
    throw InvalidArgument(cat(quote(neighbour), " is not a neighbour of ", quote(name()),
                              ", whose neighbours are [", join(choices), "]."));
  }
  const Rank owner = session_->placement().topology.rank_of(neighbour);
  return unpack_flat(session_->layout(), session_->call(ReplicaCall{owner}).payload[0]);
}

void Peer::close() { session_->end(std::nullopt); }
void Peer::abort(const std::string& reason) { session_->end(reason); }

}  // namespace rumor
