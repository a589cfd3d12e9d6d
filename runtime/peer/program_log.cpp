#include "runtime/peer/program_log.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <utility>

namespace rumor {

void ProgramLog::open(const std::filesystem::path& folder, const std::string& peer) {
  const std::scoped_lock lock(mutex_);
  file_.emplace(folder, peer);
}

void ProgramLog::start(const ValidatedOptions& options, const std::vector<std::string>& neighbours,
                       const Stats& stats) {
  const std::scoped_lock lock(mutex_);
  if (file_) file_->start(options, neighbours, stats, {{"first_step", stats.progress}});
}

void ProgramLog::add_loss(double loss) {
  const std::scoped_lock lock(mutex_);
  loss_sum_ += loss;
  ++losses_;
}

void ProgramLog::step(const Stats& stats, const std::function<std::size_t()>& count_members) {
  constexpr double kMostSecondsBetweenLines = 10;
  const std::scoped_lock lock(mutex_);
  const std::uint64_t steps_between = std::clamp<std::uint64_t>(stats.steps / 100, 1, 1000);
  if (!file_ || (stats.steps < logged_steps_ + steps_between &&
                 file_->seconds() < logged_seconds_ + kMostSecondsBetweenLines))
    return;
  members_ = count_members();
  write_step(stats);
}

void ProgramLog::end(const Stats& stats) {
  const std::scoped_lock lock(mutex_);
  if (!file_) return;
  if (stats.steps > logged_steps_) write_step(stats);
  file_->write("end", {{"step", stats.progress}, {"bytes_sent", stats.bytes_sent}});
  file_.reset();
}

void ProgramLog::stop(const Stats& stats) {
  const std::scoped_lock lock(mutex_);
  if (file_) file_->write("stop", {{"step", stats.progress}});
  file_.reset();
}

void ProgramLog::fail(const std::string& message) {
  const std::scoped_lock lock(mutex_);
  if (file_) file_->write("error", {{"message", message}});
  file_.reset();
}

// Without a reported loss the mean is NaN, which the log shows as null.
void ProgramLog::write_step(const Stats& stats) {
  const double loss = std::exchange(loss_sum_, 0) / std::exchange(losses_, 0);
  file_->step(members_, stats, {{"step", stats.progress}, {"loss", loss}});
  logged_steps_ = stats.steps;
  logged_seconds_ = file_->seconds();
}

}  // namespace rumor
