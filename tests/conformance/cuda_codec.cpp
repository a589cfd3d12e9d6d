#include "tests/conformance/cuda_codec.h"

#include <rumor/error.h>

#include "core/util/text.h"
#include "cuda/channel.h"
#include "cuda/slots.h"

namespace rumor::cuda {
namespace {

Kernel require_kernel(const Codec& codec, const Segment& segment, std::uint64_t round) {
  if (const std::optional<Kernel> kernel = kernel_of(segment, round)) return *kernel;
  throw InvalidArgument(cat("the codec ", codec.spec(), " has no CUDA kernel."));
}

// One tensor as one segment, with room for its slots.
struct Whole {
  Whole(const Codec& codec, std::size_t count, void* handle)
      : stream(static_cast<cudaStream_t>(handle)),
        segment{.codec = &codec.blocks(), .blocks = cut_blocks(codec, 0, count, 0)},
        slots(require_kernel(codec, segment, 0), {&segment, 1}, 0),
        diff(Memory::pinned(slots.end())),
        tile_table(Memory::pinned(slots.tiles().size() * sizeof(Tile))),
        padded_bytes((count / kTileValues + 1) * kTileValues * sizeof(float)) {
    std::ranges::copy(slots.tiles(), tile_table.get<Tile>());
  }

  Tiles tiles() const { return {tile_table.get<Tile>(), slots.tiles().size()}; }

  Memory zeros() const {
    Memory memory(padded_bytes);
    check(cudaMemsetAsync(memory.get(), 0, padded_bytes, stream), "clear memory");
    return memory;
  }

  cudaStream_t stream;
  Segment segment;
  Channel channel;
  Slots slots;
  Memory diff;
  Memory tile_table;
  std::size_t padded_bytes;
};

}  // namespace

std::vector<std::byte> encode(const Codec& codec, std::span<const float> values,
                              const EncodeContext& context, int device, void* stream) {
  const OnDevice on_device(device);
  Whole whole(codec, values.size(), stream);
  // A round with p = 0 and no neighbours encodes x itself. It changes x, so it gets a copy.
  std::vector<float> copy(values.size());
  whole.channel.download(copy.data(), values.data(), values.size_bytes(), whole.stream);
  const Memory live = whole.zeros();
  const Memory published = whole.zeros();
  whole.channel.follow(whole.stream);
  whole.channel.upload(live.get(), copy.data(), values.size_bytes(), whole.stream);
  const Tensor tensor = {.data = live.get(), .item = sizeof(float), .dtype = DType::kFloat32};
  const Memory tensors(sizeof tensor);
  const Memory ranges(whole.slots.range_bytes());
  whole.channel.upload(tensors.get(), &tensor, sizeof tensor, whole.stream);
  launch_round({.kernel = require_kernel(codec, whole.segment, context.round),
                .tensors = tensors.get<Tensor>(),
                .tiles = whole.tiles(),
                .key = context.key,
                .published = published.get<float>(),
                .diff = whole.diff.get(),
                .ranges = ranges.get<std::uint32_t>()},
               whole.stream);

  std::vector<std::byte> payload(max_segment_bytes(codec.blocks(), whole.segment.blocks));
  RoundResult result;
  check(cudaStreamSynchronize(whole.stream), "encode");
  payload.resize(whole.slots.take(0, whole.diff.get(), payload.data(), result));
  if (result.non_finite) throw InvalidArgument("only finite values can be encoded.");
  return payload;
}

void decode(const Codec& codec, std::span<const std::byte> payload, std::span<float> values,
            int device, void* stream) {
  codec.check(payload, values.size());
  const OnDevice on_device(device);
  Whole whole(codec, values.size(), stream);
  whole.slots.put(0, Payload{borrow(payload)}, whole.diff.get());
  // A round that only mixes adds the diff to a replica of zeros. With weight 0, that is all it
  // does.
  const Memory replica = whole.zeros();
  const Memory zeros = whole.zeros();
  const Tensor tensor = {.data = zeros.get(), .item = sizeof(float), .dtype = DType::kFloat32};
  const Neighbour neighbour = {replica.get<float>(), whole.diff.get(), 0};
  const Memory tensors(sizeof tensor);
  const Memory neighbours(sizeof neighbour);
  whole.channel.upload(tensors.get(), &tensor, sizeof tensor, whole.stream);
  whole.channel.upload(neighbours.get(), &neighbour, sizeof neighbour, whole.stream);
  launch_round({.kernel = require_kernel(codec, whole.segment, 0),
                .tensors = tensors.get<Tensor>(),
                .tiles = whole.tiles(),
                .sends = false,
                .neighbours = neighbours.get<Neighbour>(),
                .degree = 1,
                .published = zeros.get<float>()},
               whole.stream);
  std::vector<float> decoded(values.size());
  whole.channel.download(decoded.data(), replica.get(), values.size_bytes(), whole.stream);
  whole.channel.upload(values.data(), decoded.data(), values.size_bytes(), whole.stream);
  whole.channel.follow(whole.stream);
  whole.channel.wait();
}

}  // namespace rumor::cuda
