// Codecs that are written in Python. A block is its length as uint32, and then the codec's own
// bytes. The length lets the event loop check a block without the GIL.

#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/python/codecs.h"
#include "bindings/python/gil.h"
#include "core/codec/builtin/packing.h"
#include "core/util/text.h"

namespace rumor::python {
namespace {

// A Python object that the engine may release on any thread.
using SharedObject = std::shared_ptr<const nb::object>;

SharedObject share(nb::object object) {
  return {new nb::object(std::move(object)), [](nb::object* it) {
            if (!nb::is_alive()) it->release();
            std::optional<nb::gil_scoped_acquire> acquire;
            if (it->is_valid()) acquire.emplace();
            delete it;
          }};
}

// A Python exception needs the GIL even to give its text, so none may enter the engine. An
// exception such as KeyboardInterrupt stays set, and the call that released the GIL raises it.
template <typename Failure, typename Work>
auto in_python(const std::string& name, const Work& work) {
  const nb::gil_scoped_acquire acquire;
  try {
    if (PyErr_Occurred() == nullptr) return work();
  } catch (nb::python_error& error) {
    if (error.matches(PyExc_Exception))
      throw Failure(cat("the codec ", name, " failed: ", error.what()));
    error.restore();
  }
  throw Interrupted("interrupted.");
}

class CustomCodec final : public BlockCodec {
 public:
  CustomCodec(CodecTraits traits, std::string name, nb::object adapter)
      : BlockCodec(std::move(traits)),
        name_(std::move(name)),
        adapter_(share(std::move(adapter))) {}

  std::size_t max_bytes(std::size_t count) const override {
    return kHeader + std::min<std::size_t>(12 * count + 1024, UINT32_MAX);
  }

  std::size_t encode(std::span<const float> values, const BlockContext& context,
                     std::byte* out) const override {
    if (are_all_zero(values)) return 0;
    return in_python<Error>(name_, [&] {
      const auto payload = nb::cast<nb::bytes>(
          adapter_->attr("encode")(nb::bytearray(values.data(), values.size_bytes()), context.key,
                                   max_bytes(values.size()) - kHeader));
      store(out, static_cast<std::uint32_t>(payload.size()));
      std::memcpy(out + kHeader, payload.data(), payload.size());
      return kHeader + payload.size();
    });
  }

  std::optional<std::size_t> measure(std::span<const std::byte> bytes,
                                     std::size_t count) const override {
    if (bytes.size() < kHeader) return std::nullopt;
    const std::size_t size = kHeader + load<std::uint32_t>(bytes.data());
    return size <= std::min(bytes.size(), max_bytes(count)) ? std::optional(size) : std::nullopt;
  }

  std::size_t decode_add(const std::byte* block, std::span<float> target,
                         std::size_t /*ahead*/) const override {
    const std::size_t size = load<std::uint32_t>(block);
    return in_python<InvalidArgument>(name_, [&] {
      const auto values = nb::cast<nb::bytes>(
          adapter_->attr("decode")(nb::bytes(block + kHeader, size), target.size()));
      const auto* floats = static_cast<const std::byte*>(values.data());
      for (std::size_t i = 0; i < target.size(); ++i) {
        target[i] += load<float>(floats + i * sizeof(float));
      }
      return kHeader + size;
    });
  }

 private:
  static constexpr std::size_t kHeader = sizeof(std::uint32_t);

  std::string name_;
  SharedObject adapter_;
};

std::unique_ptr<BlockCodec> make_custom(const nb::object& maker, CodecSpec& spec) {
  const std::int64_t asked = spec.take_integer("block", -1, -1, 1 << 30);
  return in_python<InvalidArgument>(spec.name(), [&] {
    nb::object adapter = maker(spec.take_rest());
    const bool residual = nb::cast<bool>(adapter.attr("residual"));
    CodecTraits traits = {
        .block = asked >= 0 ? static_cast<std::size_t>(asked)
                            : nb::cast<std::size_t>(adapter.attr("block")),
        .block_is_fixed = true,
        .fine = nb::cast<bool>(adapter.attr("fine")),
        .gamma = nb::cast<double>(adapter.attr("gamma")),
        .memory = residual ? CodecTraits::Memory::kResidual : CodecTraits::Memory::kNone};
    return std::make_unique<CustomCodec>(std::move(traits), spec.name(), std::move(adapter));
  });
}

}  // namespace

std::shared_ptr<const ExtraCodecs> wrap_codecs(const nb::dict& makers) {
  auto codecs = std::make_shared<ExtraCodecs>();
  for (const auto [name, maker] : makers) {
    codecs->makers[nb::cast<std::string>(name)] =
        [shared = share(nb::borrow(maker))](CodecSpec& spec) { return make_custom(*shared, spec); };
  }
  return codecs;
}

}  // namespace rumor::python
