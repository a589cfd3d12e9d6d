#include "cuda/pass_queue.h"

#include <utility>

#include "core/util/invariant.h"

namespace rumor::cuda {

Staged StagingArea::take(std::size_t bytes) {
  RUMOR_ASSERT(has_room(bytes));
  const std::size_t start = std::exchange(used_, used_ + bytes);
  return {pinned_.get() + start, (used_ <= device_.size() ? device_ : pinned_).get() + start,
          bytes};
}

PassQueue::~PassQueue() {
  if (is_empty()) return;
  cudaStreamWaitEvent(stream_.get(), computed_.get(), 0);
  cudaStreamSynchronize(stream_.get());
}

void PassQueue::upload(const Staged& input, HostWork fill) {
  const auto call = [](void* work) { (*static_cast<HostWork*>(work))(); };
  check(cudaLaunchHostFunc(stream_.get(), call, &fills_.emplace_back(std::move(fill))),
        "queue work for the host");
  if (input.device == input.host) return;
  check(
      cudaMemcpyAsync(input.device, input.host, input.size, cudaMemcpyHostToDevice, stream_.get()),
      "copy to the GPU");
}

void PassQueue::begin_kernels(cudaStream_t stream) {
  check(cudaEventRecord(uploaded_.get(), stream_.get()), "mark the end of a copy");
  check(cudaStreamWaitEvent(stream, uploaded_.get(), 0), "make the caller's stream wait");
}

void PassQueue::end_kernels(cudaStream_t stream) {
  check(cudaEventRecord(computed_.get(), stream), "mark the end of a kernel");
}

void PassQueue::download(const Staged& output, HostWork collect) {
  outputs_.emplace_back(output, std::move(collect));
}

void PassQueue::settle() {
  const auto outputs = std::exchange(outputs_, {});
  check(cudaStreamWaitEvent(stream_.get(), computed_.get(), 0), "wait for a kernel");
  for (const auto& [output, collect] : outputs) {
    if (output.device == output.host) continue;
    check(cudaMemcpyAsync(output.host, output.device, output.size, cudaMemcpyDeviceToHost,
                          stream_.get()),
          "copy from the GPU");
  }
  check(cudaEventRecord(downloaded_.get(), stream_.get()), "mark the end of a copy");
  check(cudaEventSynchronize(downloaded_.get()), "finish a kernel or a copy");
  fills_.clear();
  for (const auto& [output, collect] : outputs) collect();
}

}  // namespace rumor::cuda
