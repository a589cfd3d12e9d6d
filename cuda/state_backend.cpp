#include "cuda/state_backend.h"

#include <algorithm>
#include <cstring>

namespace rumor::cuda {
namespace {

// A step of pairwise gossip has a few passes, and each has up to three diffs. If a step needs more
// room than this, its caller waits for the earlier passes.
constexpr std::size_t kMostQueuedDiffs = 12;
constexpr std::size_t kDiffsPerPass = 3;

}  // namespace

// `interval: auto` only picks intervals above the schedule's own, so their slices fit the same
// memory.
StateBackend::StateBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas,
                           const CudaSetup& setup)
    : DeviceBackend(schedule.layout(), setup),
      rule_(std::move(rule)),
      schedule_(schedule),
      is_on_host_(setup.keeps_state_on_host),
      master_offsets_(layout_.tensors().size()) {
  const bool gossips = rule_.sends != UpdateRule::Sends::kNothing;
  std::size_t range_bytes = 0;
  for (const Schedule::Phase& segments : schedule.phases()) {
    const RoundSlots& slots = slots_[&segments] = RoundSlots(segments, gossips);
    most_tiles_ = std::max(most_tiles_, slots.tile_count());
    const std::size_t diff_bytes = gossips ? slots.diff_bytes() : 0;
    most_diff_bytes_ = std::max(most_diff_bytes_, diff_bytes);
    // The float steps are few and large, so they get no device memory of their own.
    const bool is_float_step = !segments.empty() && segments[0].codec_index == SIZE_MAX;
    if (!is_on_host_ && !is_float_step)
      device_diff_bytes_ = std::max(device_diff_bytes_, diff_bytes);
    for (const Slots& it : slots.by_codec()) range_bytes = std::max(range_bytes, it.range_bytes());
  }
  std::size_t master_bytes = 0;
  for (const std::size_t tensor : layout_.weights()) {
    master_offsets_[tensor] = master_bytes;
    if (is_half(layout_[tensor].dtype))
      master_bytes += padded(layout_[tensor].count * sizeof(float));
  }
  ranges_ = allocate(range_bytes);
  masters_ = allocate_state(master_bytes);
  published_ = allocate_state(flat_bytes());
  if (rule_.sends == UpdateRule::Sends::kOffers) momentum_ = allocate_state(flat_bytes());
  keep_replicas(replicas);
}

void StateBackend::settle() {
  if (queue_.is_empty()) return;
  const OnDevice on_device(device_);
  queue_.settle();
  tables_.clear();
  diffs_.clear();
}

void StateBackend::download_states(States states) {
  if (momentum_.size() > 0) read(momentum(), states.of_rule);
}

void StateBackend::upload_states(States states) {
  if (momentum_.size() > 0) write(momentum(), states.of_rule);
}

std::optional<std::size_t> StateBackend::find_non_finite() {
  const OnDevice on_device(device_);
  std::uint32_t found = 0;
  check(cudaMemsetAsync(scratch_.get(), 0, sizeof found, stream_), "clear memory");
  for_all_tiles([&](std::span<const Tile> tiles) {
    launch_on(tiles, {.job = TileJob::kFindNonFinite, .found = scratch_.get<std::uint32_t>()});
  });
  settle();
  channel_.download(&found, scratch_.get(), sizeof found, stream_);
  return found == 0 ? std::nullopt : std::optional<std::size_t>(~found);
}

// Nothing changes until all the new memory is there.
void StateBackend::keep_replicas(std::size_t count) {
  settle();
  const OnDevice on_device(device_);
  std::vector<Memory> replicas = replicas_;
  while (replicas.size() < count) replicas.push_back(allocate_state(flat_bytes()));
  replicas.resize(count);
  grow_staging(count);
  replicas_ = std::move(replicas);
}

void StateBackend::read_live(std::span<float> out) {
  const OnDevice on_device(device_);
  for_all_tiles([&](std::span<const Tile> tiles) {
    while (!tiles.empty()) tiles = tiles.subspan(read_live_tiles(tiles, out));
  });
}

void StateBackend::copy_published_to(std::size_t index) {
  if (is_on_host_ || flat_bytes() == 0)
    return read(published(), {replica(index), layout_.flat_size()});
  const OnDevice on_device(device_);
  check(
      cudaMemcpyAsync(replica(index), published(), flat_bytes(), cudaMemcpyDeviceToDevice, stream_),
      "copy the published weights");
  finish();
}

void StateBackend::clear_replica(std::size_t index) {
  settle();
  const OnDevice on_device(device_);
  clear(replicas_[index]);
}

const RoundSlots& StateBackend::slots_of(std::optional<Slice> slice) {
  const Schedule::Phase* segments = slice ? &schedule_.phase(*slice) : nullptr;
  const auto [found, added] = slots_.try_emplace(segments);
  if (added && slice) found->second = RoundSlots(*segments, true);
  return found->second;
}

void StateBackend::make_room(std::size_t tiles, std::size_t inputs, std::size_t diff_bytes) {
  if (!tables_.has_room(table_bytes(tiles, inputs)) || !diffs_.has_room(diff_bytes)) settle();
}

Tiles StateBackend::stage_tiles(std::span<const Tile> tiles) {
  const Staged staged = tables_.take(padded(tiles.size_bytes()));
  queue_.upload(staged, [=] { std::ranges::copy(std::as_bytes(tiles), staged.host); });
  return {reinterpret_cast<const Tile*>(staged.device), tiles.size()};
}

float* StateBackend::master_of(std::size_t tensor) const {
  return reinterpret_cast<float*>(masters_.get() + master_offsets_[tensor]);
}

// A pass has the tiles of each codec in two slices, the neighbours, the checksums and the findings.
// Each of these tables is padded.
std::size_t StateBackend::table_bytes(std::size_t tiles, std::size_t inputs) const {
  const std::size_t tables = 2 * schedule_.compression().codecs().size() + 4;
  return tiles * sizeof(Tile) + inputs * (sizeof(Neighbour) + sizeof(std::uint64_t)) +
         tables * sizeof(Slot);
}

Memory StateBackend::allocate_state(std::size_t bytes) {
  Memory state = is_on_host_ ? Memory::pinned(bytes) : allocate(bytes);
  clear(state);
  return state;
}

void StateBackend::grow_staging(std::size_t replicas) {
  const bool offers = rule_.sends == UpdateRule::Sends::kOffers;
  const std::size_t diffs =
      offers ? std::min(kMostQueuedDiffs, kDiffsPerPass * schedule_.interval()) : replicas + 1;
  const std::size_t for_diffs = diffs * most_diff_bytes_;
  const std::size_t for_tables =
      std::max(diffs, std::size_t{2}) * table_bytes(most_tiles_, replicas + 2);
  if (tables_.size() < for_tables) tables_ = {Memory::pinned(for_tables), allocate(for_tables)};
  if (diffs_.size() < for_diffs)
    diffs_ = {Memory::pinned(for_diffs), allocate(diffs * device_diff_bytes_)};
}

void StateBackend::clear(const Memory& state) {
  if (state.size() == 0) return;
  if (is_on_host_) {
    std::memset(state.get(), 0, state.size());
    return;
  }
  check(cudaMemsetAsync(state.get(), 0, state.size(), stream_), "clear memory");
  finish();
}

// Only our own kernels write the state, so this need not wait for the caller's stream.
void StateBackend::read(const float* state, std::span<float> out) {
  settle();
  if (is_on_host_) {
    std::copy_n(state, out.size(), out.begin());
    return;
  }
  const OnDevice on_device(device_);
  channel_.begin_download(state, out.size_bytes());
  channel_.take(out.data(), out.size_bytes());
}

void StateBackend::write(float* state, std::span<const float> values) {
  settle();
  if (is_on_host_) {
    std::ranges::copy(values, state);
    return;
  }
  const OnDevice on_device(device_);
  channel_.upload(state, values.data(), values.size_bytes(), stream_);
  finish();
}

template <typename Body>
void StateBackend::for_all_tiles(const Body& body) {
  for (const Schedule::Phase& phase : std::span(schedule_.phases()).first(schedule_.interval())) {
    for (const Slots& slots : slots_.at(&phase).by_codec()) body(slots.tiles());
  }
}

void StateBackend::launch_on(std::span<const Tile> tiles, TileJob job) {
  make_room(tiles.size(), 0, 0);
  job.tensors = tensors_.get<Tensor>();
  job.tiles = stage_tiles(tiles);
  queue_.begin_kernels(stream_);
  launch_tile_job(job, stream_);
  queue_.end_kernels(stream_);
}

void StateBackend::run_on_published(TileJob::Job job) {
  const OnDevice on_device(device_);
  for_all_tiles(
      [&](std::span<const Tile> tiles) { launch_on(tiles, {.job = job, .flat = published()}); });
  settle();
}

// Reads as many of the first tiles as fit the scratch memory, and returns how many that is.
std::size_t StateBackend::read_live_tiles(std::span<const Tile> tiles, std::span<float> out) {
  const std::size_t start = tiles[0].flat;
  const auto reach = [&](const Tile& it) { return (it.flat + it.count - start) * sizeof(float); };
  std::size_t count = 1;
  while (count < tiles.size() && reach(tiles[count]) <= scratch_.size()) ++count;
  launch_on(tiles.first(count),
            {.job = TileJob::kRead, .flat = scratch_.get<float>(), .flat_start = start});
  settle();

  channel_.begin_download(scratch_.get(), reach(tiles[count - 1]));
  std::size_t position = start;
  for (const Tile& tile : tiles.first(count)) {
    channel_.take(nullptr, (tile.flat - position) * sizeof(float));
    channel_.take(&out[tile.flat], tile.count * sizeof(float));
    position = tile.flat + tile.count;
  }
  return count;
}

}  // namespace rumor::cuda
