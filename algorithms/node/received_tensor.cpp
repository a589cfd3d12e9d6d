#include "algorithms/node/received_tensor.h"

#include <algorithm>
#include <cmath>

#include "core/util/text.h"

namespace rumor {

void write_received_tensor(Executor& executor, std::size_t tensor,
                           std::span<const std::byte> values, bool takes_infinity) {
  const TensorInfo& info = executor.layout()[tensor];
  if (!is_float(info.dtype)) return executor.backend().write_tensor(tensor, values.data());
  const Bytes merged = executor.read_tensor(tensor);
  const std::size_t size = size_of(info.dtype);
  bool has_refused = false;
  for (std::size_t at = 0; at < values.size(); at += size) {
    double theirs = 0;
    double own = 0;
    to_doubles(info.dtype, &values[at], {&theirs, 1});
    if (!std::isfinite(theirs)) to_doubles(info.dtype, merged.data() + at, {&own, 1});
    if (std::isfinite(theirs) || !std::isfinite(own) || (takes_infinity && std::isinf(theirs))) {
      std::copy_n(&values[at], size, merged.data() + at);
    } else {
      has_refused = true;
    }
  }
  executor.backend().write_tensor(tensor, merged.data());
  if (!has_refused) return;
  executor.warn(cat("another peer sent NaN or Inf in tensor ", quote(info.name),
                    ". This peer keeps its own values there."));
}

}  // namespace rumor
