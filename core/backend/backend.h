#pragma once

#include <rumor/error.h>
#include <rumor/tensor.h>

#include <cmath>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "core/backend/turn.h"
#include "core/backend/update_rule.h"
#include "core/buffer/bytes.h"

namespace rumor {

/// One pass over the weights: mix one round's blocks, then publish another's.
struct RoundPlan {
  std::optional<Slice> mix;
  std::span<const MixInput> inputs;
  std::optional<Slice> publish;
  /// The ranges to checksum after the pass: one in p, and one in each input's replica.
  Window published_window{};
  Window replica_window{};
  /// For encoding the published blocks.
  EncodeContext encoding{};
  /// The update rule's state buffers, as flat copies one after the other.
  std::span<float> rule_states{};
  /// False if all inputs have weight 0 and only bring replicas up to date. The rule's `mix` is then
  /// skipped, so that its state does not depend on when a replica catches up.
  bool pulls = true;
  /// A block whose diff has a value beyond this is withheld. It publishes no change, and keeps
  /// x = p + diff.
  float jump_limit = INFINITY;
};

struct RoundResult {
  Payload diff;
  /// The first tensor with a block that was not finite, and so published a zero diff.
  std::optional<std::size_t> non_finite;
  std::uint64_t checksum = 0;
  std::vector<std::uint64_t> replica_checksums{};
  bool has_withheld = false;
};

/// The result of a pass that may still be running. Read it only after `Backend::settle`.
using QueuedResult = std::shared_ptr<RoundResult>;

/// The state that the codecs and the update rule keep between rounds, in host memory.
struct States {
  std::span<float> of_codecs{};
  std::span<float> of_rule{};
};

/// Returns that many bytes of a CUDA device's memory, or null if there are not that many. Earlier
/// work on the caller's stream may still be using them.
using DeviceAllocator = std::function<std::shared_ptr<void>(std::size_t bytes, int device)>;

class OutOfMemory : public Error {
 public:
  using Error::Error;
};

/// Holds a peer's published weights `p` and its replicas `r`, and does all arithmetic on them and
/// on the caller's live weights `x`. For a 16-bit tensor, `x` means its float32 master.
/// Spans of floats are in host memory, and laid out as flat copies. One thread calls at a time.
///
/// A back end may only queue a pass, so that the caller need not wait for a device. Later calls
/// see the effects of all earlier ones.
class Backend {
 public:
  virtual ~Backend() = default;

  /// Names the SIMD target or the device.
  virtual std::string kernel() const = 0;

  /// Orders later work on this stream of the device.
  virtual void use_stream(void* /*stream*/) {}
  /// Until the next `use_stream`, later work waits for nothing of the caller's.
  virtual void use_own_stream() {}
  /// Whether passes are only queued. Another thread than the caller's may then queue them.
  virtual bool queues_passes() const { return false; }
  /// A thread that Rumor has started must call this before its first other call.
  virtual void prepare_thread() {}
  /// Whether the device has yet to finish what is on the caller's stream.
  virtual bool is_device_busy() { return false; }

  /// Points the back end at these views, which must have the same layout. Throws InvalidArgument,
  /// and changes nothing, if one is on the wrong device.
  virtual void bind(std::span<const TensorView> views) = 0;

  /// Adds the inputs' diffs to their replicas, and runs the update rule on the mixed and on the
  /// published blocks. `Schedule::can_fuse` must hold for the two rounds.
  virtual RoundResult run(const RoundPlan& plan) = 0;

  /// Returns the first `parts` parts of the diff that `run` would publish, and changes nothing.
  /// Returns none if this back end cannot predict them. Each input needs only that many parts.
  virtual Payload predict_diff(const RoundPlan& /*plan*/, std::size_t /*parts*/) { return {}; }

  /// The two passes of a rule that sends to pairs. The result's checksum is that of the reference.
  virtual RoundResult offer(const OfferPlan& plan) = 0;
  /// This may only queue the pass. The plan's own offer may be the diff of a queued result.
  virtual void exchange(const ExchangePlan& plan) = 0;

  /// Like `run` and `offer`, but they may return before the pass has run.
  virtual QueuedResult queue_run(const RoundPlan& plan) {
    return std::make_shared<RoundResult>(run(plan));
  }
  virtual QueuedResult queue_offer(const OfferPlan& plan) {
    return std::make_shared<RoundResult>(offer(plan));
  }
  /// Waits for the queued passes, and fills in their results. It waits for no later work of the
  /// caller's, and neither do `read_published` and `read_replica`.
  virtual void settle() {}

  /// A back end may work on its own copy of the states. These bring the caller's buffers, or that
  /// copy, up to date.
  virtual void download_states(States /*states*/) {}
  virtual void upload_states(States /*states*/) {}

  /// Returns the index of the first weight tensor that holds NaN or Inf.
  virtual std::optional<std::size_t> find_non_finite() = 0;
  /// Sets p = x, exactly as the caller sees x. The masters of 16-bit tensors lose their extra bits.
  virtual void capture() = 0;
  /// Sets x = p.
  virtual void roll_back() = 0;
  /// Sets the number of replicas. New ones have undefined values. After OutOfMemory, the back end
  /// still works with the replicas that it had.
  virtual void keep_replicas(std::size_t count) = 0;

  /// Reads `x`, and leaves the padding of `out` alone.
  virtual void read_live(std::span<float> out) = 0;
  /// Reads a 16-bit tensor's master, without the caller's changes since the last pass.
  virtual void read_master(std::size_t tensor, std::span<float> out) = 0;
  /// This and `read_replica` fill `out` from that offset on.
  virtual void read_published(std::span<float> out, std::size_t offset) = 0;
  virtual void write_published(std::span<const float> weights) = 0;
  virtual void read_replica(std::size_t replica, std::span<float> out, std::size_t offset) = 0;
  virtual void write_replica(std::size_t replica, std::span<const float> weights) = 0;
  virtual void copy_published_to(std::size_t replica) = 0;
  virtual void clear_replica(std::size_t replica) = 0;

  /// These copy a tensor of any role, in its own type and in logical order.
  virtual void read_tensor(std::size_t tensor, std::byte* out) = 0;
  virtual void write_tensor(std::size_t tensor, const std::byte* values) = 0;

 protected:
  /// Lets a back end that queues its passes build `run` and `offer` on the queued ones.
  RoundResult wait_for(const QueuedResult& result) {
    settle();
    return std::move(*result);
  }
};

}  // namespace rumor
