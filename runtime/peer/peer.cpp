#include <rumor/peer.h>

#include <cmath>
#include <map>
#include <tuple>

#include "algorithms/allreduce/gradients.h"
#include "algorithms/collectives/tree_mean.h"
#include "core/util/text.h"
#include "runtime/peer/sessions.h"

namespace rumor {
namespace {

std::string describe_change(const Layout& old, const Layout& now) {
  std::set<std::string> known;
  for (const TensorInfo& info : old.tensors()) known.insert(info.describe());
  for (const TensorInfo& info : now.tensors()) {
    if (!known.contains(info.describe())) return cat("it now has ", info.describe());
  }
  return "its tensors are fewer, or in another order";
}

}  // namespace

Peer::Peer(const std::vector<TensorView>& tensors, const Options& options)
    : sessions_(std::make_unique<Sessions>(tensors, options)) {}

Peer::~Peer() {
  if (session()->is_forked()) {
    // Destroying it would wait for threads that this process does not have.
    std::ignore = sessions_.release();
  } else if (sessions_->is_unwinding()) {
    abort("an exception ended it.");
  } else {
    close();
  }
}

std::shared_ptr<Peer::Session> Peer::session() const { return sessions_->current(); }

int Peer::rank() const {
  return static_cast<int>(std::ranges::find(names(), name()) - names().begin());
}
int Peer::size() const { return static_cast<int>(names().size()); }
const std::string& Peer::name() const { return sessions_->name(); }
const std::vector<std::string>& Peer::names() const { return sessions_->names(); }
Stats Peer::stats() const { return sessions_->stats(); }
void Peer::report_loss(double loss) { sessions_->report_loss(loss); }
std::vector<std::string> Peer::neighbours() const { return session()->neighbours(); }
std::vector<std::string> Peer::members() const { return session()->members(); }

// The session may have been replaced since the last use, so each use opens the data set.
Sampler Peer::sampler(std::size_t size, std::uint64_t seed) {
  const DataSet data = {size, seed};
  session()->use_samplers([&](Samplers& it) { it.open(data); });
  return Sampler([sessions = sessions_.get(), data](const Sampler::Use& use) {
    const std::shared_ptr<Session> session = sessions->current();
    session->use_samplers([&](Samplers& it) { it.open(data); });
    session->await_sampler_reports(data);
    session->use_samplers([&](Samplers& it) { use(it, data); });
  });
}

void Peer::step() { sessions_->call(StepRequest{}); }
std::vector<bool> Peer::reduce_gradients(const std::vector<TensorView>& gradients) {
  session()->use_executor([&](Executor& it) { check_gradients(it, gradients); });
  const Payload flags =
      session()->reduces() ? sessions_->call(ReduceRequest{gradients}).payload : Payload();
  std::vector<bool> held(gradients.size());
  for (std::size_t i = 0; i < held.size(); ++i) {
    held[i] = flags.empty() ? gradients[i].role == Role::kWeight : flags[0].as<char>()[i] != 0;
  }
  return held;
}

void Peer::check() { sessions_->call(PollRequest{}); }

std::vector<std::string> Peer::average() {
  const Outcome outcome = sessions_->call(CollectiveRequest{Purpose::kAverage});
  return session()->name_all([&](const Node& /*node*/) { return outcome.left_out; });
}

std::vector<Array> Peer::averaged() {
  return unpack_mean(session()->layout(),
                     sessions_->call(CollectiveRequest{Purpose::kPreview}).payload);
}

double Peer::mean(double value) { return mean(std::vector{value})[0]; }

std::vector<double> Peer::mean(std::vector<double> values) {
  if (values.size() > kMaxMeanValues) {
    throw InvalidArgument(
        cat("mean() got ", values.size(), " values; the limit is ", kMaxMeanValues, "."));
  }
  return sessions_->call(CollectiveRequest{Purpose::kMean, std::move(values)}).values;
}

std::map<std::string, std::vector<double>> Peer::gather(std::vector<double> values) {
  if (values.size() > kMaxGatherValues) {
    throw InvalidArgument(
        cat("gather() got ", values.size(), " values; the limit is ", kMaxGatherValues, "."));
  }
  const std::vector<double> all =
      sessions_->call(CollectiveRequest{Purpose::kGather, std::move(values)}).values;
  std::vector<Rank> ids;
  std::vector<std::vector<double>> rows;
  for (auto row = all.begin(); row != all.end(); row += 2 + std::ssize(rows.back())) {
    ids.push_back(static_cast<Rank>(row[0]));
    rows.emplace_back(row + 2, row + 2 + static_cast<std::ptrdiff_t>(row[1]));
  }
  std::map<std::string, std::vector<double>> gathered;
  const auto givers = session()->name_all([&](const Node& /*node*/) { return ids; });
  for (std::size_t i = 0; i < rows.size(); ++i) gathered[givers[i]] = std::move(rows[i]);
  return gathered;
}

std::vector<std::byte> Peer::state_dict() { return session()->save(); }
void Peer::load_state_dict(std::span<const std::byte> state) { session()->restore(state); }
void Peer::use_stream(void* stream) {
  session()->use_executor([&](Executor& it) { it.backend().use_stream(stream); });
}
void Peer::resync() { sessions_->call(ResyncRequest{}); }
void Peer::rebind(const std::vector<TensorView>& tensors) {
  session()->layout().check_same(tensors);
  session()->use_executor([&](Executor& it) { it.bind(tensors); });
}

// The gathered values start with kMark, which tells this call from a program's own gather().
void Peer::reopen(const std::vector<TensorView>& tensors) {
  constexpr double kMark = -0x1.5a5a5p-700;
  const std::string change = describe_change(session()->layout(), Layout(tensors));
  session()->use_executor([&](Executor& it) { it.bind(follow_memory(it.views(), tensors)); });
  Log(name()).info(
      cat("the model has changed (", change, "). It waits for the others' to change."));
  auto calls = gather({kMark, static_cast<double>(stats().progress)});
  std::erase_if(calls,
                [](const auto& it) { return it.second.size() != 2 || it.second[0] != kMark; });
  const std::vector<std::string> present = members();
  for (const std::string& member : present) {
    if (calls.contains(member)) continue;
    throw InvalidArgument(cat("the model has changed on this peer (", change, "), but not on ",
                              quote(member), ". Change it on every peer, at the same step."));
  }
  double step = 0;
  for (const auto& [member, values] : calls) step = std::fmax(step, std::fmin(values[1], 0x1p53));
  average();
  sessions_->replace(tensors, present, static_cast<std::uint64_t>(step));
}

std::vector<Array> Peer::replica(const std::string& neighbour) {
  const std::vector<std::string> choices = neighbours();
  if (std::ranges::find(choices, neighbour) == choices.end()) {
    throw InvalidArgument(cat(quote(neighbour), " is not a neighbour of ", quote(name()),
                              ", whose neighbours are [", join(choices), "]."));
  }
  const Rank owner = session()->cluster().topology.id_of(neighbour);
  return unpack_flat(session()->layout(), sessions_->call(ReplicaRequest{owner}).payload[0]);
}

void Peer::stop() { session()->halt(); }
void Peer::close() { sessions_->end(std::nullopt); }
void Peer::abort(const std::string& reason) { sessions_->end(reason); }

}  // namespace rumor
