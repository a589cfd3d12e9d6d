#include "algorithms/node/executor.h"

#include <rumor/error.h>

#include "core/util/text.h"

namespace rumor {

void Executor::bind(std::vector<TensorView> views) {
  backend_->bind(views);
  views_ = std::move(views);
}

Bytes Executor::read_tensor(std::size_t tensor) {
  Bytes values(layout()[tensor].bytes());
  backend_->read_tensor(tensor, values.data());
  return values;
}

Bytes Executor::read_published() {
  Bytes flat(layout().flat_size() * sizeof(float));
  backend_->read_published(flat.as<float>(), 0);
  return flat;
}

void Executor::set_weights(std::span<const float> flat) {
  backend_->write_published(flat);
  backend_->roll_back();
}

void Executor::capture_or_refuse() {
  if (const auto tensor = backend_->find_non_finite()) {
    throw InvalidArgument(cat("tensor ", quote(layout()[*tensor].name),
                              " holds NaN or Inf. Gossip needs finite weights to start from."));
  }
  backend_->capture();
}

void Executor::roll_back_if(std::optional<std::size_t> non_finite) {
  if (!non_finite) return;
  backend_->roll_back();
  last_non_finite_ = *non_finite;
  clean_rounds_ = 0;
  ++rollbacks_;
  if (++recent_rollbacks_ >= kMaxRollbacks) {
    throw Error(cat("tensor ", quote(last_non_finite()), " has held NaN or Inf ", kMaxRollbacks,
                    " times in a row. Training has diverged: lower the learning rate."));
  }
}

void Executor::count_clean_round(std::size_t interval) {
  if (++clean_rounds_ >= interval) recent_rollbacks_ = 0;
}

}  // namespace rumor
