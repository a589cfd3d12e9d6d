#pragma once

#include <map>
#include <vector>

#include "cuda/device_backend.h"
#include "cuda/pass_queue.h"
#include "cuda/slots.h"

namespace rumor::cuda {

/// The part of the CUDA back end that holds a peer's state, in device memory or in pinned host
/// memory, and reads and writes it whole. A subclass adds the passes of a round.
class StateBackend : public DeviceBackend {
 public:
  // The default stream of one thread means another stream on the next.
  bool queues_passes() const final { return stream_ != cudaStreamPerThread; }
  void settle() final;

  void download_states(States states) final;
  void upload_states(States states) final;
  std::optional<std::size_t> find_non_finite() final;
  void capture() final { run_on_published(TileJob::kCapture); }
  void roll_back() final { run_on_published(TileJob::kRestore); }
  void keep_replicas(std::size_t count) final;

  void read_live(std::span<float> out) final;
  void read_master(std::size_t tensor, std::span<float> out) final { read(master_of(tensor), out); }
  void read_published(std::span<float> out, std::size_t offset) final {
    read(published() + offset, out);
  }
  void write_published(std::span<const float> weights) final { write(published(), weights); }
  void read_replica(std::size_t index, std::span<float> out, std::size_t offset) final {
    read(replica(index) + offset, out);
  }
  void write_replica(std::size_t index, std::span<const float> weights) final {
    write(replica(index), weights);
  }
  void copy_published_to(std::size_t index) final;
  void clear_replica(std::size_t index) final;

 protected:
  /// The device must be the current one, and `schedule` must outlive this.
  StateBackend(const Schedule& schedule, UpdateRule rule, std::size_t replicas,
               const CudaSetup& setup);

  float* published() const { return published_.get<float>(); }
  float* momentum() const { return momentum_.get<float>(); }
  float* replica(std::size_t index) const { return replicas_[index].get<float>(); }
  std::uint32_t* ranges() const { return ranges_.get<std::uint32_t>(); }
  /// The result lives as long as this. It is empty without a slice.
  const RoundSlots& slots_of(std::optional<Slice> slice);

  /// Settles if the staging areas have no room for a pass with that many tiles, inputs and bytes of
  /// diffs. Call it before `stage_values`, `stage_tiles` and `diffs_.take`.
  void make_room(std::size_t tiles, std::size_t inputs, std::size_t diff_bytes);
  /// Uploads a copy of the values for the next kernels.
  template <typename T>
  Staged stage_values(std::vector<T> values) {
    const Staged staged = tables_.take(padded(values.size() * sizeof(T)));
    queue_.upload(staged, [staged, values = std::move(values)] {
      std::ranges::copy(std::as_bytes(std::span(values)), staged.host);
    });
    return staged;
  }
  /// The same for tiles, which must live until the back end has settled.
  Tiles stage_tiles(std::span<const Tile> tiles);

  const UpdateRule rule_;
  StagingArea diffs_;

 private:
  std::size_t flat_bytes() const { return layout_.flat_size() * sizeof(float); }
  float* master_of(std::size_t tensor) const final;
  std::size_t table_bytes(std::size_t tiles, std::size_t inputs) const;
  Memory allocate_state(std::size_t bytes);
  void grow_staging(std::size_t replicas);
  void clear(const Memory& state);
  void read(const float* state, std::span<float> out);
  void write(float* state, std::span<const float> values);

  template <typename Body>
  void for_all_tiles(const Body& body);
  void launch_on(std::span<const Tile> tiles, TileJob job);
  void run_on_published(TileJob::Job job);
  std::size_t read_live_tiles(std::span<const Tile> tiles, std::span<float> out);

  const Schedule& schedule_;
  const bool is_on_host_;
  std::map<const Schedule::Phase*, RoundSlots> slots_;
  std::size_t most_tiles_ = 0;         // Of any one slice.
  std::size_t most_diff_bytes_ = 0;    // Likewise.
  std::size_t device_diff_bytes_ = 0;  // The same for the diffs that are copied to the device.
  Memory published_;
  Memory momentum_;  // Of pairwise gossip.
  std::vector<Memory> replicas_;
  Memory masters_;
  std::vector<std::size_t> master_offsets_;
  Memory ranges_;
  StagingArea tables_;  // Tiles, neighbours and checksums. Kernels see them in device memory.

 protected:
  PassQueue queue_;  // This comes last, so that its work ends before the memory is freed.
};

}  // namespace rumor::cuda
