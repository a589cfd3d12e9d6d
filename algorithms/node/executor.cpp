#include "algorithms/node/executor.h"

#include <rumor/error.h>

#include <fmt/format.h>

#include <algorithm>

#include "core/buffer/checksum.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// A diverging peer needs some steps to jump again after a rollback. So its jumps are forgotten only
// after this many clean rounds.
constexpr std::size_t kJumpMemory = 100;

}  // namespace

void Executor::bind(std::vector<TensorView> views) {
  backend_->bind(views);
  views_ = std::move(views);
}

std::optional<std::string> Executor::keep_replicas(std::size_t count) try {
  backend_->keep_replicas(std::max(count, least_replicas_));
  replicas_ = std::max(count, least_replicas_);
  return std::nullopt;
} catch (const OutOfMemory& error) {
  return error.what();
}

void Executor::start_replicas(std::size_t count) {
  for (std::size_t i = 0; i < std::min(count, replicas_); ++i) backend_->copy_published_to(i);
}

void Executor::settle(const std::optional<Clock>& step_end) {
  if (step_end && release_) {
    is_released_ = true;
    release_(*step_end);
  }
  backend_->settle();
}

std::span<const float> Executor::read_memory() {
  backend_->download_states({codec_states(), rule_states()});
  return memory();
}

void Executor::write_memory(const std::function<void(std::span<float>)>& fill) {
  std::ranges::fill(memory(), 0.0F);
  fill(memory());
  backend_->upload_states({codec_states(), rule_states()});
}

Bytes Executor::read_tensor(std::size_t tensor) {
  Bytes values(layout()[tensor].bytes());
  backend_->read_tensor(tensor, values.data());
  return values;
}

std::uint64_t Executor::checksum_of(std::size_t tensor) {
  return checksum(read_tensor(tensor).as());
}

void Executor::remember_frozen() {
  if (!frozen_at_start_.empty()) return;
  for (const std::size_t tensor : layout().frozen())
    frozen_at_start_.push_back(checksum_of(tensor));
}

Bytes Executor::read_published() {
  Bytes flat(layout().flat_size() * sizeof(float));
  backend_->read_published(flat.as<float>(), 0);
  return flat;
}

void Executor::set_weights(std::span<const float> flat) {
  due_rollback_.reset();
  backend_->write_published(flat);
  backend_->roll_back();
}

void Executor::capture_or_refuse() {
  if (const auto tensor = backend_->find_non_finite()) {
    throw InvalidArgument(cat("tensor ", quote(layout()[*tensor].name),
                              " holds NaN or Inf. Gossip needs finite weights to start from."));
  }
  due_rollback_.reset();
  backend_->capture();
}

void Executor::roll_back_if(std::optional<std::size_t> non_finite) {
  if (!non_finite) return;
  has_rolled_back_ = true;
  if (is_released_) {
    due_rollback_ = non_finite;
    return;
  }
  backend_->roll_back();
  last_non_finite_ = *non_finite;
  ++rollbacks_;
  if (++recent_rollbacks_ >= kMaxRollbacks) {
    throw Error(cat("tensor ", quote(last_non_finite()), " has held NaN or Inf ", kMaxRollbacks,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
}

void Executor::roll_back(const Jump& jump) {
  backend_->roll_back();
  count(jump);
}

void Executor::count(const Jump& jump) {
  has_rolled_back_ = true;
  ++rollbacks_;
  ++jumps_;
  const std::string what =
      fmt::format("a weight of tensor {} jumped by {:.3}, far more than any other peer's",
                  quote(layout()[jump.tensor].name), jump.size);
  if (++recent_jumps_ >= kMaxRollbacks) {
    throw Error(
        cat(what, ". This peer has jumped ", kMaxRollbacks,
            " times, so its training has diverged. Check its learning rate and its data. If "
            "such jumps are intended, turn check_jumps off."));
  }
  warn(cat(what, ". This peer's last changes are undone."));
}

void Executor::end_round(std::size_t interval) {
  clean_rounds_ = std::exchange(has_rolled_back_, false) ? 0 : clean_rounds_ + 1;
  if (clean_rounds_ >= interval) recent_rollbacks_ = 0;
  if (clean_rounds_ >= std::max(kJumpMemory, 4 * interval)) recent_jumps_ = 0;
}

}  // namespace rumor
