#include <rumor/peer.h>

#include <tuple>

#include "algorithms/allreduce/gradients.h"
#include "algorithms/collectives/tree_mean.h"
#include "core/util/text.h"
#include "runtime/peer/session.h"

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

int Peer::rank() const {
  return static_cast<int>(std::ranges::find(names(), name()) - names().begin());
}
int Peer::size() const { return static_cast<int>(names().size()); }
const std::string& Peer::name() const { return session_->cluster().name; }
const std::vector<std::string>& Peer::names() const { return session_->names(); }
Stats Peer::stats() const { return session_->stats(); }
void Peer::report_loss(double loss) { session_->report_loss(loss); }

std::vector<std::string> Peer::neighbours() const {
  return session_->name_all([](const Node& node) { return node.protocol().neighbours(); });
}

std::vector<std::string> Peer::members() const {
  return session_->name_all([](const Node& node) { return node.member_list().present(); });
}

Sampler Peer::sampler(std::size_t size, std::uint64_t seed) {
  const DataSet data = {size, seed};
  session_->use_samplers([&](Samplers& it) { it.open(data); });
  return Sampler([session = session_.get(), data](const Sampler::Use& use) {
    session->await_sampler_reports(data);
    session->use_samplers([&](Samplers& it) { use(it, data); });
  });
}

void Peer::step() { session_->call(StepRequest{}); }
std::vector<bool> Peer::reduce_gradients(const std::vector<TensorView>& gradients) {
  session_->use_executor([&](Executor& it) { check_gradients(it, gradients); });
  const Payload flags =
      session_->reduces() ? session_->call(ReduceRequest{gradients}).payload : Payload();
  std::vector<bool> held(gradients.size());
  for (std::size_t i = 0; i < held.size(); ++i) {
    held[i] = flags.empty() ? gradients[i].role == Role::kWeight : flags[0].as<char>()[i] != 0;
  }
  return held;
}

void Peer::check() { session_->call(PollRequest{}); }

std::vector<std::string> Peer::average() {
  const Outcome outcome = session_->call(CollectiveRequest{Purpose::kAverage});
  return session_->name_all([&](const Node& /*node*/) { return outcome.left_out; });
}

std::vector<Array> Peer::averaged() {
  return unpack_mean(session_->layout(),
                     session_->call(CollectiveRequest{Purpose::kPreview}).payload);
}

double Peer::mean(double value) { return mean(std::vector{value})[0]; }

std::vector<double> Peer::mean(std::vector<double> values) {
  if (values.size() > kMaxMeanValues) {
    throw InvalidArgument(
        cat("mean() got ", values.size(), " values; the limit is ", kMaxMeanValues, "."));
  }
  return session_->call(CollectiveRequest{Purpose::kMean, std::move(values)}).values;
}

std::map<std::string, std::vector<double>> Peer::gather(std::vector<double> values) {
  if (values.size() > kMaxGatherValues) {
    throw InvalidArgument(
        cat("gather() got ", values.size(), " values; the limit is ", kMaxGatherValues, "."));
  }
  const std::vector<double> all =
      session_->call(CollectiveRequest{Purpose::kGather, std::move(values)}).values;
  std::vector<Rank> ids;
  std::vector<std::vector<double>> rows;
  for (auto row = all.begin(); row != all.end(); row += 2 + std::ssize(rows.back())) {
    ids.push_back(static_cast<Rank>(row[0]));
    rows.emplace_back(row + 2, row + 2 + static_cast<std::ptrdiff_t>(row[1]));
  }
  std::map<std::string, std::vector<double>> gathered;
  const auto givers = session_->name_all([&](const Node& /*node*/) { return ids; });
  for (std::size_t i = 0; i < rows.size(); ++i) gathered[givers[i]] = std::move(rows[i]);
  return gathered;
}

std::vector<std::byte> Peer::state_dict() { return session_->save(); }
void Peer::load_state_dict(std::span<const std::byte> state) { session_->restore(state); }
void Peer::use_stream(void* stream) {
  session_->use_executor([&](Executor& it) { it.backend().use_stream(stream); });
}
void Peer::resync() { session_->call(ResyncRequest{}); }
void Peer::rebind(const std::vector<TensorView>& tensors) {
  session_->layout().check_same(tensors);
  session_->use_executor([&](Executor& it) { it.bind(tensors); });
}

std::vector<Array> Peer::replica(const std::string& neighbour) {
  const std::vector<std::string> choices = neighbours();
  if (std::ranges::find(choices, neighbour) == choices.end()) {
    throw InvalidArgument(cat(quote(neighbour), " is not a neighbour of ", quote(name()),
                              ", whose neighbours are [", join(choices), "]."));
  }
  const Rank owner = session_->cluster().topology.id_of(neighbour);
  return unpack_flat(session_->layout(), session_->call(ReplicaRequest{owner}).payload[0]);
}

void Peer::stop() { session_->halt(); }
void Peer::close() { session_->end(std::nullopt); }
void Peer::abort(const std::string& reason) { session_->end(reason); }

}  // namespace rumor
