// Encoding and decoding outside a round.

#include <rumor/error.h>

#include "core/text.h"
#include "cuda/backend.h"
#include "cuda/slots.h"

namespace rumor::cuda {
namespace {

// One tensor as one segment, with room for its slots.
struct Whole {
  Whole(const Codec& codec, std::size_t count, void* handle)
      : stream(static_cast<cudaStream_t>(handle)),
        segment{cut_blocks(codec, 0, count, 0)},
        slots(codec, {&segment, 1}, channel, stream),
        diff(slots.bytes()) {}

  cudaStream_t stream;
  Segment segment;
  Channel channel;
  Slots slots;
  Memory diff;
};

}  // namespace

std::vector<std::byte> encode(const Codec& codec, std::span<const float> values, int device,
                              void* stream) {
  const OnDevice on_device(device);
  Whole whole(codec, values.size(), stream);
  const Tensor tensor = {.data = reinterpret_cast<std::byte*>(const_cast<float*>(values.data())),
                         .item = sizeof(float),
                         .dtype = DType::kFloat32};
  const Memory tensors(sizeof tensor);
  const Memory ranges(whole.slots.range_bytes());
  whole.channel.upload(tensors.get(), &tensor, sizeof tensor, whole.stream);
  launch_round(whole.slots.bits(),
               {.tensors = tensors.get<Tensor>(),
                .sent = whole.slots.tiles(),
                .diff = whole.diff.get(),
                .ranges = ranges.get<std::uint32_t>()},
               whole.stream);

  std::vector<std::byte> payload(max_segment_bytes(codec.blocks(), whole.segment.blocks));
  std::optional<Block> non_finite;
  whole.channel.begin_download(whole.diff.get(), whole.diff.size(), whole.stream);
  payload.resize(whole.slots.take(whole.channel, 0, payload.data(), non_finite));
  whole.channel.wait();
  if (non_finite) {
    throw InvalidArgument(cat("the block at value ", non_finite->offset,
                              " holds NaN or Inf. Only finite values can be encoded."));
  }
  return payload;
}

void decode(const Codec& codec, std::span<const std::byte> payload, std::span<float> values,
            int device, void* stream) {
  codec.check(payload, values.size());
  const OnDevice on_device(device);
  Whole whole(codec, values.size(), stream);
  whole.channel.begin_upload(whole.diff.get());
  whole.slots.put(whole.channel, 0, payload.data());
  whole.channel.end_upload(whole.stream);
  launch_decode(whole.slots.bits(), whole.slots.tiles(), whole.diff.get(), values.data(),
                whole.stream);
  whole.channel.follow(whole.stream);
  whole.channel.wait();
}

}  // namespace rumor::cuda
