#include "core/backend/cpu/minmax_round.h"

#include "core/buffer/bytes.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "core/backend/cpu/minmax_round.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

#include "core/backend/cpu/lanes-inl.h"

HWY_BEFORE_NAMESPACE();
namespace rumor::HWY_NAMESPACE {
namespace {

using cpu::MinMaxBlock;
using Codes = std::array<std::uint8_t, kDefaultBlock>;
using Narrow = hn::Rebind<std::uint8_t, Tag>;

// Prefetch into the second-level cache. The next block's weights and replicas would not fit into
// the first level beside this block's.
constexpr int kCache = 2;

struct Source {
  float* replica;
  const std::uint8_t* codes;  // One byte per code, or null if there is no diff.
  float weight;
  float lowest;
  float scale;
};

class Sources {
 public:
  // NOLINTNEXTLINE(cppcoreguidelines-pro-type-member-init)
  explicit Sources(const MinMaxBlock& block) {
    for (const cpu::MinMaxPull& pull : block.pulls) {
      Source& source = all_[size_++] = {pull.replica, nullptr, pull.weight, 0, 1};
      if (pull.diff == nullptr) continue;
      const MinMaxGrid grid(load<Range>(pull.diff), block.bits);
      source.lowest = grid.lowest;
      source.scale = grid.scale;
      source.codes = reinterpret_cast<const std::uint8_t*>(pull.diff + sizeof(Range));
      if (block.bits == 8) continue;
      unpack_codes(source.codes, block.x.size(), block.bits, unpacked_[size_ - 1].data());
      source.codes = unpacked_[size_ - 1].data();
    }
  }

  // Updates the replicas from value i on, and returns their pull.
  HWY_INLINE hn::Vec<Tag> pull(hn::Vec<Tag> published, std::size_t i, std::size_t ahead) const {
    const Tag d;
    auto sum = hn::Zero(d);
    for (const Source& it : std::span(all_).first(size_)) {
      float* const at = it.replica + i;
      prefetch<kCache>(at, ahead);
      auto replica = hn::LoadU(d, at);
      if (it.codes != nullptr) {
        prefetch<kCache>(it.codes, i + kDefaultBlock);
        const auto code =
            hn::ConvertTo(d, hn::PromoteTo(Signed(), hn::LoadU(Narrow(), it.codes + i)));
        replica =
            hn::Add(replica, hn::Div(hn::Add(code, hn::Set(d, it.lowest)), hn::Set(d, it.scale)));
        hn::StoreU(replica, d, at);
      }
      sum = hn::Add(sum, hn::Mul(hn::Set(d, it.weight), hn::Sub(replica, published)));
    }
    return sum;
  }

 private:
  std::array<Source, MinMaxBlock::kMostPulls> all_;
  std::array<Codes, MinMaxBlock::kMostPulls> unpacked_;
  std::size_t size_ = 0;
};

void mix_grid_lanes(const MinMaxBlock& block) {
  const Tag d;
  const Sources sources(block);
  const auto [x, p, pulls, bits, ahead] = block;
  for (std::size_t i = 0; i < x.size(); i += hn::Lanes(d)) {
    prefetch<kCache>(x.data(), i + ahead);
    prefetch<kCache>(p, i + ahead);
    hn::StoreU(hn::Add(hn::LoadU(d, &x[i]), sources.pull(hn::LoadU(d, p + i), i, ahead)), d, &x[i]);
  }
}

// Mixes the block. Returns the range of its diff, if that is finite.
std::optional<Range> mix_and_measure(const MinMaxBlock& block) {
  const Tag d;
  const Sources sources(block);
  const auto [x, p, pulls, bits, ahead] = block;
  auto low = hn::Inf(d);
  auto high = hn::Neg(low);
  auto peak = hn::Zero(Signed());
  for (std::size_t i = 0; i < x.size(); i += hn::Lanes(d)) {
    const auto base = hn::LoadU(d, p + i);
    const auto mixed = hn::Add(hn::LoadU(d, &x[i]), sources.pull(base, i, ahead));
    hn::StoreU(mixed, d, &x[i]);
    const auto change = hn::Sub(mixed, base);
    low = hn::Min(low, change);
    high = hn::Max(high, change);
    peak = hn::Max(peak, hn::BitCast(Signed(), hn::Abs(hn::Add(base, change))));
  }
  if (!hn::AllTrue(Signed(), hn::Lt(peak, hn::Set(Signed(), 0x7f800000)))) return std::nullopt;
  return Range{hn::GetLane(hn::MinOfLanes(d, low)), hn::GetLane(hn::MaxOfLanes(d, high))};
}

void settle_diff(const MinMaxBlock& block, bool drops_error, MinMaxGrid grid, std::uint8_t* codes) {
  const Tag d;
  const auto [x, p, pulls, bits, ahead] = block;
  for (std::size_t i = 0; i < x.size(); i += hn::Lanes(d)) {
    prefetch<kCache>(x.data(), i + ahead);
    prefetch<kCache>(p, i + ahead);
    prefetch<kCache>(codes, i + kDefaultBlock);
    const auto base = hn::LoadU(d, p + i);
    const auto code = grid_codes(d, hn::Sub(hn::LoadU(d, &x[i]), base), grid);
    hn::StoreU(hn::DemoteTo(Narrow(), hn::ConvertTo(Signed(), code)), Narrow(), codes + i);
    const auto sent = hn::Div(hn::Add(code, hn::Set(d, grid.lowest)), hn::Set(d, grid.scale));
    const auto weight = hn::Add(base, sent);
    hn::StoreU(weight, d, p + i);
    if (drops_error) hn::StoreU(weight, d, &x[i]);
  }
}

cpu::Published publish_grid_lanes(const MinMaxBlock& block, bool drops_error, float jump_limit,
                                  std::byte* out) {
  const std::optional<Range> range = mix_and_measure(block);
  if (!range || range->is_zero()) {
    if (!range || drops_error) std::copy_n(block.published, block.x.size(), block.x.begin());
    return range ? cpu::Published::kUnchanged : cpu::Published::kNonFinite;
  }
  if (range->passes(jump_limit)) {
    for (std::size_t i = 0; i < block.x.size(); ++i)
      block.x[i] = block.published[i] + (block.x[i] - block.published[i]);
    return cpu::Published::kWithheld;
  }
  store(out, range->sent());
  auto* packed = reinterpret_cast<std::uint8_t*>(out + sizeof(Range));
  Codes codes;
  settle_diff(block, drops_error, {range->sent(), block.bits},
              block.bits == 8 ? packed : codes.data());
  if (block.bits != 8) pack_codes(codes.data(), block.x.size(), block.bits, packed);
  return cpu::Published::kSent;
}

}  // namespace
}  // namespace rumor::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace rumor {
namespace {

HWY_EXPORT(mix_grid_lanes);
HWY_EXPORT(publish_grid_lanes);

}  // namespace

void cpu::mix_minmax(const MinMaxBlock& block) { HWY_DYNAMIC_DISPATCH(mix_grid_lanes)(block); }

cpu::Published cpu::publish_minmax(const MinMaxBlock& block, bool drops_error, float jump_limit,
                                   std::byte* out) {
  return HWY_DYNAMIC_DISPATCH(publish_grid_lanes)(block, drops_error, jump_limit, out);
}

}  // namespace rumor
#endif
