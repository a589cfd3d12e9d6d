#include "runtime/peer/sessions.h"

#include "core/util/text.h"
#include "runtime/discovery/joining.h"
#include "runtime/discovery/rendezvous.h"

namespace rumor {
namespace {

Stats add_totals(Stats stats, const Stats& earlier) {
  for (const auto total :
       {&Stats::steps, &Stats::rounds, &Stats::rollbacks, &Stats::bytes_sent,
        &Stats::bytes_received, &Stats::alignments, &Stats::jumps, &Stats::adoptions})
    stats.*total += earlier.*total;
  stats.seconds_computing += earlier.seconds_computing;
  stats.seconds_waiting += earlier.seconds_waiting;
  return stats;
}

}  // namespace

Peer::Sessions::Sessions(const std::vector<TensorView>& tensors, const Options& options)
    : options_(options) {
  if (!options_.binding) options_.binding = std::make_shared<BindingState>();
  if (options_.log_dir.empty()) options_.log_dir = environment_variable("RUMOR_LOG_DIR");
  try {
    current_ = std::make_shared<Session>(tensors, options_, [this](const ValidatedOptions& valid) {
      ClusterSpec cluster = discover(options_);
      if (!options_.log_dir.empty()) log_.open(options_.log_dir, cluster.name);
      return fetch_topology(meet_at_rendezvous(std::move(cluster), valid), valid);
    });
  } catch (const std::exception& error) {
    log_.fail(error.what());
    throw;
  }
  name_ = current_->cluster().name;
  names_ = current_->names();
  log_.start(current_->options(), current_->neighbours(), stats());
}

std::shared_ptr<Peer::Session> Peer::Sessions::current() const {
  const std::scoped_lock lock(mutex_);
  return current_;
}

Stats Peer::Sessions::stats() const {
  const std::scoped_lock lock(mutex_);
  return add_totals(current_->stats(), earlier_);
}

Outcome Peer::Sessions::call(Request request) {
  const std::shared_ptr<Session> session = current();
  const bool is_step = std::holds_alternative<StepRequest>(request);
  try {
    Outcome outcome = session->call(std::move(request));
    if (is_step) log_.step(stats(), [&] { return session->members().size(); });
    return outcome;
  } catch (const Stopped&) {
    log_.stop(stats());
    throw;
  } catch (const std::exception& error) {
    if (session->has_ended()) log_.fail(error.what());
    throw;
  }
}

void Peer::Sessions::report_loss(double loss) {
  current()->report_loss(loss);
  log_.add_loss(loss);
}

void Peer::Sessions::end(const std::optional<std::string>& reason) {
  const std::shared_ptr<Session> session = current();
  if (session->is_forked()) return;
  session->end(reason);
  reason ? log_.fail(*reason) : log_.end(stats());
}

// The next session is a new run, which must not wait for the peers that the old one has lost.
void Peer::Sessions::replace(const std::vector<TensorView>& tensors,
                             const std::vector<std::string>& members, std::uint64_t step) {
  const std::shared_ptr<Session> old = current();
  const std::vector<std::string>& listed = old->cluster().topology.names;
  const auto founders = static_cast<int>(std::ranges::count_if(
      members, [&](const std::string& name) { return std::ranges::count(listed, name) > 0; }));
  Options options = options_;
  options.start_peers = founders < std::ssize(listed) ? founders : 0;
  options.min_peers = std::clamp(founders, 1, options.min_peers);
  options.binding->first_step = step;
  SamplerPositions positions;
  old->use_samplers([&](Samplers& it) { positions = it.positions(); });
  old->end(std::nullopt);
  std::shared_ptr<Session> next;
  try {
    next = std::make_shared<Session>(tensors, options, [&](const ValidatedOptions& valid) {
      return fetch_topology(old->cluster(), valid);
    });
  } catch (const std::exception& error) {
    log_.fail(error.what());
    throw;
  }
  next->use_samplers([&](Samplers& it) { it.restore(positions); });
  const std::scoped_lock lock(mutex_);
  earlier_ = add_totals(old->stats(), earlier_);
  current_ = std::move(next);
}

}  // namespace rumor
