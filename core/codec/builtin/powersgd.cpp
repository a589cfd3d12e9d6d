// powersgd (Vogels et al., 2019) treats a tensor as a matrix M. It computes P = orth(MQ) and Q =
// M'P, and sends PQ' in place of M. It keeps Q between rounds. A block is the number of M's rows as
// uint32, and then P and Q, column by column. If that number is 0, the plain values follow instead.
//
// Under allreduce the peers first agree on the mean of MQ. A block then leaves P out, and Q can be
// averaged.

#include <cfloat>
#include <numeric>
#include <vector>

#include "core/codec/block_codec.h"
#include "core/codec/builtin/packing.h"
#include "core/util/text.h"

namespace rumor {
namespace {

using Columns = std::vector<float>;

// Eight running sums, which the compiler can keep in vectors without changing their order.
float dot_limited(const float* row, const float* column, std::size_t count) {
  std::array<float, 8> sums{};
  std::size_t i = 0;
  for (; i + sums.size() <= count; i += sums.size()) {
    for (std::size_t j = 0; j < sums.size(); ++j) sums[j] += limited(row[i + j]) * column[i + j];
  }
  for (; i < count; ++i) sums[0] += limited(row[i]) * column[i];
  return std::accumulate(sums.begin(), sums.end(), 0.0F);
}

// Gram-Schmidt. A column that adds nothing to those before it becomes zero.
void orthonormalize(Columns& columns, std::size_t length) {
  std::vector<double> wide(columns.begin(), columns.end());
  const auto dot = [&](const double* a, const double* b) {
    return std::inner_product(a, a + length, b, 0.0);
  };
  for (std::size_t start = 0; start < wide.size(); start += length) {
    double* column = &wide[start];
    const double before = dot(column, column);
    for (const double* other = wide.data(); other != column; other += length) {
      const double share = dot(column, other);
      for (std::size_t i = 0; i < length; ++i) column[i] -= share * other[i];
    }
    const double after = dot(column, column);
    const double scale = after > 1e-12 * before ? 1 / std::sqrt(after) : 0;
    for (std::size_t i = 0; i < length; ++i) column[i] *= scale;
  }
  std::ranges::transform(wide, columns.begin(), [](double it) { return static_cast<float>(it); });
}

class PowerSgd final : public BlockCodec {
 public:
  PowerSgd(std::size_t rank, bool shares_p)
      : BlockCodec({.origin = "GRACE",
                    .bits = cat(32 * rank, " * (rows + cols) per tensor"),
                    .block = 0,
                    .block_is_fixed = true,
                    .gamma = std::min(0.01 * static_cast<double>(rank), 0.1),
                    .combine = CodecTraits::Combine::kLinear}),
        rank_(rank),
        shares_p_(shares_p) {}

  std::size_t max_bytes(std::size_t count) const override { return size_for(count, 0); }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    const std::size_t rows = pays(values.size(), context.rows) ? context.rows : 0;
    store(out, static_cast<std::uint32_t>(rows));
    if (rows == 0) {
      std::memcpy(out + kHeader, values.data(), values.size_bytes());
      return size_for(values.size(), 0);
    }
    Columns p(context.agreed.begin(), context.agreed.end());
    if (p.empty()) p = times_q(values, context);
    orthonormalize(p, rows);
    const std::size_t cols = values.size() / rows;
    Columns q(rank_ * cols);
    for (std::size_t row = 0; row < rows; ++row) {
      for (std::size_t j = 0; j < rank_; ++j) {
        const float weight = p[j * rows + row];
        for (std::size_t i = 0; i < cols; ++i) {
          q[j * cols + i] += weight * limited(values[row * cols + i]);
        }
      }
    }
    std::memcpy(out + kHeader, p.data(), p_bytes(rows));
    std::memcpy(out + kHeader + p_bytes(rows), q.data(), q.size() * sizeof(float));
    return size_for(values.size(), rows);
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < kHeader) return std::nullopt;
    const std::size_t rows = load<std::uint32_t>(bytes.data());
    if ((rows > 0 && !pays(count, rows)) || bytes.size() < size_for(count, rows)) {
      return std::nullopt;
    }
    const std::byte* p = &bytes[kHeader];
    const bool sound = rows == 0
                           ? are_within(p, count, FLT_MAX)
                           : are_within(p, p_bytes(rows) / sizeof(float), 2) &&
                                 are_within(p + p_bytes(rows), state_size(count, rows), 0x1p116F);
    return sound ? std::optional(size_for(count, rows)) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    return decode_agreed(block, {}, target);
  }

  std::size_t decode_agreed(const std::byte* block, std::span<const float> agreed,
                            std::span<float> target) const override {
    const std::size_t rows = load<std::uint32_t>(block);
    if (rows == 0) {
      for (std::size_t i = 0; i < target.size(); ++i) {
        target[i] += load<float>(block + kHeader + i * sizeof(float));
      }
    } else {
      Columns p(agreed.begin(), agreed.end());
      p.resize(rank_ * rows);
      if (shares_p_) orthonormalize(p, rows);
      std::memcpy(p.data(), block + kHeader, p_bytes(rows));
      Columns q(state_size(target.size(), rows));
      remember(block, target.size(), q);
      add_product(p, q, target);
    }
    return size_for(target.size(), rows);
  }

  std::size_t state_size(std::size_t count, std::size_t rows) const override {
    return pays(count, rows) ? rank_ * (count / rows) : 0;
  }

  void remember(const std::byte* block, std::size_t count, std::span<float> state) const override {
    const std::size_t rows = load<std::uint32_t>(block);
    if (state.empty() || state.size() != state_size(count, rows)) return;
    std::memcpy(state.data(), block + kHeader + p_bytes(rows), state.size_bytes());
  }

  std::size_t proposal_size(std::size_t count, std::size_t rows) const override {
    return shares_p_ && pays(count, rows) ? rank_ * rows : 0;
  }

  void propose(std::span<const float> values, const BlockContext& context,
               std::span<float> proposal) const override {
    std::ranges::copy(times_q(values, context), proposal.begin());
  }

 private:
  static constexpr std::size_t kHeader = sizeof(std::uint32_t);

  // Whether the factors are smaller than the matrix.
  bool pays(std::size_t count, std::size_t rows) const {
    return rows > 0 && count % rows == 0 && rank_ * (rows + count / rows) < count;
  }

  std::size_t p_bytes(std::size_t rows) const {
    return shares_p_ ? 0 : rank_ * rows * sizeof(float);
  }

  std::size_t size_for(std::size_t count, std::size_t rows) const {
    return kHeader + p_bytes(rows) + (rows == 0 ? count : state_size(count, rows)) * sizeof(float);
  }

  // Computes MQ. A column of Q that is zero, as all are at first, is replaced by random values.
  Columns times_q(std::span<const float> values, const BlockContext& context) const {
    const std::size_t cols = values.size() / context.rows;
    Columns q(context.state.begin(), context.state.end());
    q.resize(rank_ * cols);
    for (std::size_t start = 0; start < q.size(); start += cols) {
      if (!are_all_zero({&q[start], cols})) continue;
      for (std::size_t i = start; i < start + cols; ++i) q[i] = draw_uniform(context.key, i) - 0.5F;
    }
    orthonormalize(q, cols);
    Columns p(rank_ * context.rows);
    for (std::size_t row = 0; row < context.rows; ++row) {
      for (std::size_t j = 0; j < rank_; ++j) {
        p[j * context.rows + row] = dot_limited(&values[row * cols], &q[j * cols], cols);
      }
    }
    return p;
  }

  void add_product(const Columns& p, const Columns& q, std::span<float> target) const {
    const std::size_t rows = p.size() / rank_;
    const std::size_t cols = q.size() / rank_;
    Columns line(cols);
    for (std::size_t row = 0; row < rows; ++row) {
      std::ranges::fill(line, 0.0F);
      for (std::size_t j = 0; j < rank_; ++j) {
        const float weight = p[j * rows + row];
        for (std::size_t i = 0; i < cols; ++i) line[i] += weight * q[j * cols + i];
      }
      for (std::size_t i = 0; i < cols; ++i) target[row * cols + i] += line[i];
    }
  }

  std::size_t rank_;
  bool shares_p_;
};

}  // namespace

std::unique_ptr<BlockCodec> make_powersgd(CodecSpec& spec) {
  return std::make_unique<PowerSgd>(spec.take_integer("rank", 4, 1, 256),
                                    spec.use() == CodecUse::kGradients);
}

}  // namespace rumor
