#include "algorithms/sampling/samplers.h"

#include <rumor/error.h>

#include <algorithm>
#include <utility>

#include "algorithms/sampling/share_plan.h"
#include "algorithms/sampling/shuffle.h"
#include "core/buffer/checksum.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// The first steps of a program are often slow, so they say nothing about its speed.
constexpr std::uint64_t kUntimedSteps = 2;
// A report is recent for this many periods. A new plan also gives that much notice.
constexpr double kRecentPeriods = 4;

}  // namespace

std::uint64_t DataSet::id() const { return Random(seed, size).next(); }

Samplers::Samplers(const Membership& membership, const ValidatedOptions& options, Outbox& outbox)
    : membership_(membership), sizes_by_speed_(options.pace == "own"), outbox_(outbox) {}

void Samplers::open(const DataSet& data) {
  const std::size_t least = member_list().topology().names.size();
  if (data.size < least || data.size > DataSet::kMaxSize) {
    throw InvalidArgument(cat("the data set has ", data.size, " samples, but must have from ",
                              least, " (one for each peer) to ", DataSet::kMaxSize, "."));
  }
  // A data set that only other peers use makes room.
  const auto unused =
      std::ranges::find_if(states_, [](const auto& it) { return !it.second.has_position; });
  if (find_or_add(data.id()) == nullptr && unused != states_.end()) states_.erase(unused);
  State* state = find_or_add(data.id());
  if (state == nullptr) {
    throw InvalidArgument(cat("a run can have samplers for ", kMaxDataSets,
                              " data sets. Make each sampler once: it reshuffles by itself."));
  }
  if (!std::exchange(state->data, data)) state->follows_run = has_joined_;
  state->has_position = true;
}

bool Samplers::awaits_reports(const DataSet& data) const {
  const State& state = states_.at(data.id());
  if (!state.follows_run || state.reports.empty() || membership_.has_left()) return false;
  return std::ranges::any_of(members_, [&](Rank id) {
    const auto report = state.reports.find(id);
    return id != self() &&
           (report == state.reports.end() || report->second.it.members != members_checksum_);
  });
}

std::vector<std::size_t> Samplers::next(const DataSet& data, std::size_t count) {
  State& state = in_use(data);
  std::vector<std::size_t> samples(count);
  for (std::size_t& sample : samples) {
    const std::uint64_t position = state.cursor.take(deal_of(state), self(), steps_);
    sample =
        shuffled(position % data.size, data.size, Random(data.seed, position / data.size).next());
  }
  return samples;
}

// Once the program has heard that an epoch is over, no change of the shares may bring it back.
std::uint64_t Samplers::epoch(const DataSet& data) {
  State& state = in_use(data);
  const std::uint64_t epoch = state.cursor.peek(deal_of(state), self()) / data.size;
  if (epoch * data.size > state.cursor.position()) state.cursor.seek(epoch * data.size);
  return epoch;
}

std::uint64_t Samplers::share(const DataSet& data) {
  return deal_of(in_use(data)).count(self(), epoch(data) * data.size, data.size);
}

void Samplers::seek(const DataSet& data, std::uint64_t position) {
  states_.at(data.id()).cursor.seek(position);
}

SamplerPositions Samplers::positions() const {
  SamplerPositions positions;
  for (const auto& [id, state] : states_) {
    if (state.has_position) positions[id] = state.cursor.position();
  }
  return positions;
}

// The other peers' reports are from before the checkpoint was loaded. Only their versions still
// count.
void Samplers::restore(const SamplerPositions& positions) {
  has_joined_ = false;
  for (const auto& [id, position] : positions) {
    State* state = find_or_add(id);
    if (state == nullptr) continue;
    state->has_position = true;
    state->follows_run = false;
    state->cursor.seek(position);
    state->deal.reset();
    for (auto& [peer, report] : state->reports) report.it = {id, peer, report.it.version};
  }
}

void Samplers::on_founding() {
  starting_founders_ = member_list().present();
  view_.reset();
}

void Samplers::follow_run() {
  has_joined_ = true;
  for (auto& [id, state] : states_) state.follows_run = true;
}

void Samplers::on_open(Rank neighbour) {
  for (const auto& [id, state] : states_) {
    SamplerNews news;
    for (const auto& [peer, report] : state.reports) news.reports.push_back(report.it);
    if (state.plan.version > 0) news.plans.push_back(state.plan);
    if (!news.reports.empty() || !news.plans.empty())
      outbox_.push_back({neighbour, std::move(news)});
  }
}

// A peer that has restarted hears its own earlier reports, and so goes on from their version.
void Samplers::receive(Rank from, const SamplerNews& news) {
  SamplerNews fresh;
  for (const SamplerReport& report : news.reports) {
    State* state = find_or_add(report.data_set);
    if (state == nullptr ||
        (state->reports.size() >= 2 * kMaxPeers && !state->reports.contains(report.peer)))
      continue;
    Report& known = state->reports[report.peer];
    if (report.version <= known.it.version) continue;
    known = {report, membership_.now()};
    fresh.reports.push_back(report);
    if (!std::ranges::binary_search(members_, report.peer)) state->deal.reset();
  }
  for (const SharePlan& plan : news.plans) {
    State* state = find_or_add(plan.data_set);
    if (state == nullptr || plan <= state->plan) continue;
    state->plan = plan;
    state->deal.reset();
    fresh.plans.push_back(plan);
  }
  if (fresh.reports.empty() && fresh.plans.empty()) return;
  for (const Rank id : membership_.links()) {
    if (id != from) outbox_.push_back({id, fresh});
  }
}

void Samplers::on_step(double seconds) {
  constexpr std::uint64_t kRememberedSteps = 16;
  if (++steps_ <= kUntimedSteps) return;
  const auto steps = static_cast<double>(std::min(steps_ - kUntimedSteps, kRememberedSteps));
  seconds_per_step_ += (seconds - seconds_per_step_) / steps;
}

void Samplers::advance() {
  if (states_.empty()) return;
  follow_members();
  const bool has_news = has_new_view_ || (sizes_by_speed_ && steps_ != reported_steps_);
  if (!has_news || membership_.now() < next_report_) return;
  report_all();
  if (!sizes_by_speed_ || members_[0] != self()) return;
  for (auto& [id, state] : states_) plan_shares(state);
}

void Samplers::report_all() {
  reported_steps_ = steps_;
  has_new_view_ = false;
  next_report_ = membership_.now() + report_period();
  SamplerNews news;
  for (auto& [id, state] : states_) {
    if (!state.has_position) continue;
    Report& own = state.reports[self()];
    const bool has_speed = sizes_by_speed_ && seconds_per_step_ > 1e-9 && !state.follows_run;
    own = {{id, self(), own.it.version + 1, members_checksum_,
            state.follows_run ? 0 : state.cursor.position(), has_speed ? 1 / seconds_per_step_ : 0,
            state.cursor.samples_per_step()},
           membership_.now()};
    news.reports.push_back(own.it);
  }
  if (!news.reports.empty()) outbox_.push_back({kEveryone, std::move(news)});
}

// Every report reaches every peer, so a larger run reports less often.
double Samplers::report_period() const {
  return std::max(0.25, static_cast<double>(members_.size()) / 16);
}

Samplers::State* Samplers::find_or_add(std::uint64_t id) {
  if (!states_.contains(id) && states_.size() == kMaxDataSets) return nullptr;
  State& state = states_.try_emplace(id, State{.plan = {id}}).first->second;
  follow_members();
  return &state;
}

Samplers::State& Samplers::in_use(const DataSet& data) {
  State& state = states_.at(data.id());
  if (!std::exchange(state.follows_run, false)) return state;
  std::uint64_t furthest = 0;
  for (const auto& [peer, report] : state.reports) {
    if (peer != self() && member_list().is_present(peer))
      furthest = std::max(furthest, report.it.position);
  }
  if (furthest > 0) state.cursor.seek(furthest);
  return state;
}

const Deal& Samplers::deal_of(State& state) const {
  if (state.deal) return *state.deal;
  std::map<Rank, std::uint64_t> reached;
  for (const auto& [peer, report] : state.reports) reached[peer] = report.it.position;
  return state.deal.emplace(state.plan, member_list().topology().names.size(), members_, reached);
}

// When a run ends, some peers leave while others have yet to draw their last batch. That must not
// change the batch, so the shares stay until the run is known to go on.
void Samplers::follow_members() {
  if (!members_.empty() && !membership_.is_awake()) return;
  if (std::exchange(view_, member_list().view()) == member_list().view()) return;
  // A peer that is about to join or to adopt changes the view, and will need the positions.
  has_new_view_ = membership_.is_disturbed();
  std::vector<Rank> members = member_list().present();
  const auto is_starting = [this](Rank id) {
    const Member* record = member_list().record(id);
    return record != nullptr && record->state == Member::State::kStarting;
  };
  std::erase_if(starting_founders_, [&](Rank id) {
    return !member_list().is_present(id) ||
           (member_list().record(id) != nullptr && !is_starting(id));
  });
  std::erase_if(members, [&](Rank id) {
    return id != self() && is_starting(id) && std::ranges::count(starting_founders_, id) == 0;
  });
  std::ranges::sort(members);
  if (members == members_) return;
  for (auto& [id, state] : states_) {
    state.deal.reset();
    for (const Rank peer : members_) {
      // Only a peer that reports all the time has left a position that is worth going back to.
      const auto report = state.reports.find(peer);
      if (state.data && report != state.reports.end() && report->second.it.steps_per_second > 0 &&
          !std::ranges::binary_search(members, peer)) {
        const std::uint64_t epoch_start =
            state.cursor.position() / state.data->size * state.data->size;
        state.cursor.go_back_for(peer, std::max(report->second.it.position, epoch_start));
      }
    }
  }
  members_ = std::move(members);
  next_report_ = 0;
  members_checksum_ = checksum(std::as_bytes(std::span(members_)));
}

void Samplers::plan_shares(State& state) {
  std::vector<SamplerReport> reports;
  double notice = kRecentPeriods * report_period();
  for (const Rank id : members_) {
    const auto found = state.reports.find(id);
    if (found == state.reports.end()) return;
    const auto& [report, heard_at] = found->second;
    if (report.steps_per_second == 0 || report.members != members_checksum_) return;
    // A peer reports at most once per step.
    const double period = std::max(report_period(), 1 / report.steps_per_second);
    if (membership_.now() > heard_at + kRecentPeriods * period) return;
    notice = std::max(notice, 2 * period);
    reports.push_back(report);
  }
  std::optional<SharePlan> plan = rebalance(state.plan, deal_of(state), reports, notice);
  if (plan) receive(self(), {.plans = {std::move(*plan)}});
}

}  // namespace rumor
