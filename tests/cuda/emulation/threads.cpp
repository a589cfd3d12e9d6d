// The threads of a block, as fibers. Each warp runs as far as it can before the next one starts,
// which is the order that punishes a missing barrier most.

#include <array>
#include <boost/context/fiber.hpp>
#include <map>
#include <memory>
#include <stdexcept>
#include <thread>

#include "tests/cuda/emulation/cuda_runtime.h"

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/common_interface_defs.h>
#endif

namespace emulation {
namespace {

namespace context = boost::context;

constexpr unsigned kWarp = 32;
constexpr std::size_t kStackBytes = std::size_t{128} << 10;

struct Stack {
  const void* bottom = nullptr;
  std::size_t size = 0;
};

// ASan must be told of every change of stack.
void switch_to(context::fiber& fiber, [[maybe_unused]] const Stack& to,
               [[maybe_unused]] Stack* from) {
#ifdef __SANITIZE_ADDRESS__
  void* frames = nullptr;
  __sanitizer_start_switch_fiber(&frames, to.bottom, to.size);
  fiber = std::move(fiber).resume();
  __sanitizer_finish_switch_fiber(frames, from ? &from->bottom : nullptr,
                                  from ? &from->size : nullptr);
#else
  fiber = std::move(fiber).resume();
#endif
}

// Runs one thread of one block after another, for as long as the process lives.
class Thread {
 public:
  enum class State { kReady, kAtShuffle, kAtBarrier, kDone };

  Thread()
      : fiber_(std::allocator_arg, OwnStack{memory_.get()}, [this](context::fiber&& scheduler) {
#ifdef __SANITIZE_ADDRESS__
          __sanitizer_finish_switch_fiber(nullptr, &scheduler_stack_.bottom,
                                          &scheduler_stack_.size);
#endif
          scheduler_ = std::move(scheduler);
          for (;;) {
            (*kernel)();
            pause(State::kDone);
          }
          return context::fiber();
        }) {
  }

  void resume() { switch_to(fiber_, {memory_.get(), kStackBytes}, nullptr); }

  void pause(State reason) {
    state = reason;
    switch_to(scheduler_, scheduler_stack_, &scheduler_stack_);
  }

  const std::function<void()>* kernel = nullptr;
  State state = State::kDone;
  float offered = 0;
  float received = 0;
  unsigned distance = 0;

 private:
  struct OwnStack {
    std::byte* memory;
    context::stack_context allocate() const { return {kStackBytes, memory + kStackBytes}; }
    static void deallocate(context::stack_context& /*stack*/) {}
  };

  std::unique_ptr<std::byte[]> memory_ = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
  Stack scheduler_stack_;
  context::fiber scheduler_;
  context::fiber fiber_;
};

using State = Thread::State;
using Block = std::array<Thread, 256>;

Block* current_block = nullptr;

Block& threads() { return *current_block; }

// A fiber must stay on one system thread, because it remembers where that thread's exception state
// is. The fibers are never destroyed: that would unwind each behind ASan's back.
void use_fibers_of_this_thread() {
  static auto* blocks = new std::map<std::thread::id, Block>();
  current_block = &(*blocks)[std::this_thread::get_id()];
}

unsigned count_in(State state, unsigned first, unsigned count) {
  unsigned found = 0;
  for (unsigned i = first; i < first + count; ++i) found += threads()[i].state == state ? 1 : 0;
  return found;
}

// Runs a warp until each of its threads is done or at a barrier.
void run_warp(unsigned first) {
  for (;;) {
    for (threadIdx.x = first; threadIdx.x < first + kWarp; ++threadIdx.x) {
      if (threads()[threadIdx.x].state == State::kReady) threads()[threadIdx.x].resume();
    }
    const unsigned shuffling = count_in(State::kAtShuffle, first, kWarp);
    if (shuffling == 0) return;
    if (shuffling < kWarp) throw std::logic_error("only part of a warp reached a shuffle");
    for (unsigned i = first; i < first + kWarp; ++i) {
      threads()[i].received = threads()[i ^ threads()[i].distance].offered;
      threads()[i].state = State::kReady;
    }
  }
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier)
void __syncthreads(Site site) {
  if (!is_removed(site)) threads()[threadIdx.x].pause(State::kAtBarrier);
}

float __shfl_xor_sync(unsigned /*mask*/, float value, unsigned distance) {
  Thread& thread = threads()[threadIdx.x];
  thread.offered = value;
  thread.distance = distance;
  thread.pause(State::kAtShuffle);
  return thread.received;
}
// NOLINTEND(bugprone-reserved-identifier)

void run_grid(unsigned blocks, unsigned count, const std::function<void()>& kernel) {
  use_fibers_of_this_thread();
  if (count != threads().size()) throw std::logic_error("a block must have 256 threads");
  for (Thread& thread : threads()) thread.kernel = &kernel;
  gridDim.x = blocks;
  // Backwards, since a GPU promises no order.
  for (blockIdx.x = blocks; blockIdx.x-- > 0;) {
    for (unsigned waiting = count; waiting > 0;) {
      if (waiting < count) throw std::logic_error("only part of a block reached a barrier");
      for (Thread& thread : threads()) thread.state = State::kReady;
      for (unsigned first = 0; first < count; first += kWarp) run_warp(first);
      waiting = count_in(State::kAtBarrier, 0, count);
    }
  }
}

}  // namespace emulation
