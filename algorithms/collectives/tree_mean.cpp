#include "algorithms/collectives/tree_mean.h"

#include <cfloat>
#include <cmath>

#include "algorithms/collectives/frozen_tensors.h"
#include "algorithms/collectives/mean_pieces.h"
#include "algorithms/node/received_tensor.h"
#include "algorithms/node/validation.h"
#include "core/backend/cpu/kernels.h"
#include "core/util/text.h"

namespace rumor {
namespace {

// A buffer's value has diverged if it is this many times 1, and this many times another peer's.
constexpr double kOutlierFactor = 1e4;

// Subtrees send means and not sums, and the weighting is done in float64. So nothing overflows, and
// equal values give exactly that value. Values beyond `limit_at` their index, and NaN, are left out
// of the mean. Returns whether that happened to any.
template <typename Real, typename Limit>
bool blend(std::span<Real> own, std::size_t part, const Subtree& subtree, const Limit& limit_at) {
  if (subtree.children.empty()) return false;
  bool has_left_out = false;
  for (std::size_t i = 0; i < own.size(); ++i) {
    const double limit = limit_at(i);
    const bool counts = subtree.includes_self && std::abs(own[i]) <= limit;
    double sum = counts ? own[i] : 0;
    double peers = counts ? 1 : 0;
    bool equal = true;
    bool are_all_in = counts == subtree.includes_self;
    for (const auto& child : subtree.children) {
      const Real value = child.payload[part].as<Real>()[i];
      if (std::abs(value) <= limit) {
        equal = equal && value == own[i];
        sum += static_cast<double>(child.peers) * value;
        peers += static_cast<double>(child.peers);
      } else {
        are_all_in = false;
      }
    }
    if (!equal) own[i] = static_cast<Real>(sum / peers);
    has_left_out = has_left_out || (peers > 0 && !are_all_in);
  }
  return has_left_out;
}

bool blend_buffer(std::span<double> own, std::size_t part, const Subtree& subtree,
                  bool checks_jumps) {
  return blend(own, part, subtree, [&](std::size_t i) {
    double least = subtree.includes_self ? std::fmin(std::abs(own[i]), DBL_MAX) : DBL_MAX;
    for (const auto& child : subtree.children)
      least = std::fmin(least, std::abs(child.payload[part].as<double>()[i]));
    return checks_jumps ? std::min(kOutlierFactor * std::max(least, 1.0), DBL_MAX) : DBL_MAX;
  });
}

std::size_t buffer_bytes(const TensorInfo& buffer, bool final) {
  if (is_float(buffer.dtype)) return buffer.count * sizeof(double);
  return final ? buffer.bytes() : 0;
}

Array unpack_buffer(const TensorInfo& buffer, const Bytes& part) {
  Array array{buffer.name, buffer.shape, buffer.dtype, std::vector<std::byte>(buffer.bytes())};
  if (is_float(buffer.dtype)) {
    from_doubles(buffer.dtype, part.as<double>(), array.bytes.data());
  } else {
    std::ranges::copy(part.as(), array.bytes.begin());
  }
  return array;
}

Array unpack_weight(const TensorInfo& weight, const Bytes& flat, DType dtype) {
  const auto values = flat.as<float>().subspan(weight.flat, weight.count);
  Array array{weight.name, weight.shape, dtype,
              std::vector<std::byte>(weight.count * size_of(dtype))};
  if (is_half(dtype)) {
    cpu::narrow(dtype, values, reinterpret_cast<std::uint16_t*>(array.bytes.data()));
  } else {
    std::ranges::copy(std::as_bytes(values), array.bytes.begin());
  }
  return array;
}

// The index of the first part after the buffers.
std::size_t first_frozen_part(const Layout& layout) {
  return 1 + layout.outside_flat_mean().size();
}

// Checks all parts but the first, which has the weights.
bool are_valid_further_parts(const Layout& layout, Pieces parts, bool final) {
  const auto fits = [&](const Bytes& part, std::size_t tensor) {
    return part.size() == buffer_bytes(layout[tensor], final);
  };
  const std::size_t end = first_frozen_part(layout);
  if (parts.size() < end ||
      !std::ranges::equal(parts.subspan(1, end - 1), layout.outside_flat_mean(), fits))
    return false;
  const Pieces rest = parts.subspan(end);
  if (rest.empty()) return true;
  return final ? are_valid_frozen(layout, rest.first(rest.size() - 1))
               : rest.size() == 1 && is_valid_frozen_report(layout, rest[0]);
}

// Calls `visit(tensor, values)` for each frozen tensor that a valid final mean replaces.
template <typename Visit>
void visit_frozen(const Layout& layout, const Payload& mean, const Visit& visit) {
  for (std::size_t part = first_frozen_part(layout); const std::size_t tensor : layout.frozen()) {
    if (part < mean.size() && !mean[part].empty()) visit(tensor, mean[part].as());
    ++part;
  }
}

}  // namespace

TreeMean::TreeMean(const EngineContext& context, Executor& executor)
    : context_(context), executor_(executor) {
  context.options.buffer_rules.check(context.layout());
}

Payload TreeMean::combine(Subtree subtree) {
  if (subtree.piece == 0) {
    executor_.roll_back_if_non_finite();
    flat_ = zeroed_floats(context_.layout().flat_size());
    executor_.backend().read_live(flat_.as<float>());
  }
  const auto [offset, count] = values_of_piece(context_, subtree.piece);
  for (PartialMean& child : subtree.children) {
    const Bytes values(count * sizeof(float));
    decode_piece(context_, child.payload[0], values.as<float>());
    child.payload[0] = values;
  }
  const Bytes own = flat_.slice(offset * sizeof(float), count * sizeof(float));
  blend(own.as<float>(), 0, subtree, [](std::size_t /*index*/) { return DBL_MAX; });
  Payload mean = {encode_piece(context_, own)};
  if (subtree.piece + 1 < count_pieces(context_, PayloadKind::kTensors)) return mean;
  flat_ = {};
  append_buffers(subtree, mean);
  if (subtree.decision.purpose != Purpose::kAlign) append_frozen(subtree, mean);
  return mean;
}

void TreeMean::append_buffers(const Subtree& subtree, Payload& mean) {
  const Layout& layout = context_.layout();
  for (const std::size_t tensor : layout.outside_flat_mean()) {
    const TensorInfo& buffer = layout[tensor];
    const Bytes part(buffer_bytes(buffer, subtree.is_root));
    if (is_float(buffer.dtype)) {
      to_doubles(buffer.dtype, executor_.read_tensor(tensor).data(), part.as<double>());
      combine_floats(buffer, part.as<double>(), mean.size(), subtree);
    } else if (subtree.is_root) {
      executor_.backend().read_tensor(tensor, part.data());
    }
    mean.push_back(part);
  }
}

void TreeMean::combine_floats(const TensorInfo& tensor, std::span<double> own, std::size_t part,
                              const Subtree& subtree) {
  std::vector<std::span<const double>> all;
  if (subtree.includes_self) all.emplace_back(own);
  for (const PartialMean& child : subtree.children)
    all.emplace_back(child.payload[part].as<double>());
  const BufferRules::Rule rule = context_.options.buffer_rules.rule_for(tensor);
  const auto has_no_mean = [&](auto values) { return is_mask_or_direction(tensor, values); };
  if (rule == BufferRules::Rule::kFirst ||
      (rule == BufferRules::Rule::kByValues && std::ranges::all_of(all, has_no_mean))) {
    if (!subtree.includes_self && !all.empty()) std::ranges::copy(all[0], own.begin());
    return;
  }
  if (blend_buffer(own, part, subtree,
                   context_.options.check_jumps && tensor.role == Role::kBuffer)) {
    executor_.warn(cat("some peer's values of buffer ", quote(tensor.name),
                       " are not finite, or dwarf the other peers'. The mean leaves them out."));
  }
}

void TreeMean::append_frozen(const Subtree& subtree, Payload& mean) {
  const Bytes report = report_frozen(executor_, subtree, mean.size());
  const Bytes& attachment = executor_.binding().attachment;
  if (!subtree.is_root) {
    if (!report.empty()) mean.push_back(report);
    return;
  }
  const Payload frozen = read_frozen(executor_, report);
  if (total_size(frozen) == 0 && attachment.empty()) return;
  mean.insert(mean.end(), frozen.begin(), frozen.end());
  mean.push_back(attachment);
}

bool is_valid_mean(const Layout& layout, const Payload& mean) {
  return !mean.empty() && is_valid_flat(layout, mean[0]) &&
         are_valid_further_parts(layout, mean, true);
}

bool is_valid_piece_of_mean(const EngineContext& context, const PartialMean& piece) {
  const Payload& parts = piece.payload;
  if (parts.empty() || !is_valid_piece(context, parts[0], piece.piece)) return false;
  if (piece.piece + 1 < count_pieces(context, PayloadKind::kTensors)) return parts.size() == 1;
  return are_valid_further_parts(context.layout(), parts, piece.is_final);
}

// A mask may hold Inf where this peer's does not.
void adopt_mean(Executor& executor, const Payload& mean) {
  const Layout& layout = executor.layout();
  executor.set_weights(mean[0].as<float>());
  for (std::size_t part = 1; const std::size_t tensor : layout.outside_flat_mean()) {
    const bool takes_infinity =
        executor.options().buffer_rules.rule_for(layout[tensor]) == BufferRules::Rule::kFirst;
    write_received_tensor(executor, tensor, unpack_buffer(layout[tensor], mean[part++]).bytes,
                          takes_infinity);
  }
  visit_frozen(layout, mean, [&](std::size_t tensor, std::span<const std::byte> values) {
    write_received_tensor(executor, tensor, values);
  });
}

std::vector<Array> unpack_mean(const Layout& layout, const Payload& mean) {
  std::vector<Array> arrays;
  for (std::size_t part = 1; const TensorInfo& info : layout.tensors()) {
    if (info.is_outside_flat_mean()) {
      arrays.push_back(unpack_buffer(info, mean[part++]));
    } else if (info.role == Role::kWeight) {
      arrays.push_back(unpack_weight(info, mean[0], info.dtype));
    }
  }
  visit_frozen(layout, mean, [&](std::size_t tensor, std::span<const std::byte> values) {
    const TensorInfo& info = layout[tensor];
    arrays.push_back({info.name, info.shape, info.dtype, {values.begin(), values.end()}});
  });
  return arrays;
}

Bytes attachment_of(const Layout& layout, const Payload& mean) {
  return mean.size() > first_frozen_part(layout) ? mean.back() : Bytes();
}

std::vector<Array> unpack_flat(const Layout& layout, const Bytes& flat) {
  std::vector<Array> arrays;
  for (const std::size_t tensor : layout.weights()) {
    arrays.push_back(unpack_weight(layout[tensor], flat, DType::kFloat32));
  }
  return arrays;
}

}  // namespace rumor
