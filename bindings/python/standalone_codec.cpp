// rumor.Codec, which is a codec outside a run. No frame protects its bytes, so they start with a
// checksum.

#include <nanobind/ndarray.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>
#include <nanobind/stl/vector.h>

#include <mutex>

#include "bindings/python/codecs.h"
#include "bindings/python/gil.h"
#include "core/buffer/bytes.h"
#include "core/buffer/checksum.h"
#include "core/codec/builtin/registry.h"
#include "core/util/text.h"

namespace rumor::python {
namespace {

class StandaloneCodec {
 public:
  using Input = nb::ndarray<const float, nb::c_contig, nb::device::cpu>;
  using Output = nb::ndarray<float, nb::c_contig, nb::device::cpu>;

  StandaloneCodec(const std::string& spec, std::uint64_t seed, bool choco, const nb::dict& makers)
      : codec_(spec, choco ? CodecUse::kKeepError : CodecUse::kStandalone,
               wrap_codecs(makers).get()),
        seed_(seed) {}

  const std::string& spec() const { return codec_.spec(); }

  nb::object encode(const Input& values, std::size_t rows) {
    if (values.size() == 0) return nb::bytes("");
    nb::object payload = nb::steal(PyBytes_FromStringAndSize(
        nullptr, static_cast<Py_ssize_t>(sizeof(Checksum) + codec_.max_bytes(values.size()))));
    if (!payload.is_valid()) throw nb::python_error();
    auto* out = reinterpret_cast<std::byte*>(PyBytes_AsString(payload.ptr()));
    std::size_t size = 0;
    unlocked([&] {
      const std::scoped_lock lock(mutex_);
      ++round_;
      // A tensor of another shape starts the codec's state anew.
      if (const std::size_t floats = codec_.state_size(values.size(), rows);
          floats != state_.size()) {
        state_.assign(floats, 0);
      }
      size = codec_.encode({values.data(), values.size()}, rows,
                           {round_key(seed_, 0, round_), round_, state_}, out + sizeof(Checksum));
      store(out, checksum_of({out + sizeof(Checksum), size}, values.size()));
    });
    if (sizeof(Checksum) + size == nb::len(payload)) return payload;
    // Python's stable ABI cannot shrink a bytes object.
    return nb::bytes(out, sizeof(Checksum) + size);
  }

  void decode(const nb::bytes& payload, const Output& out) const {
    const std::span bytes(static_cast<const std::byte*>(payload.data()), payload.size());
    if (bytes.empty() && out.size() == 0) return;
    unlocked([&] {
      if (bytes.size() < sizeof(Checksum) ||
          load<Checksum>(bytes.data()) !=
              checksum_of(bytes.subspan(sizeof(Checksum)), out.size())) {
        throw InvalidArgument(cat("these ", bytes.size(), " bytes are not ", out.size(),
                                  " values in the codec ", spec(), ": their checksum differs."));
      }
      codec_.decode(bytes.subspan(sizeof(Checksum)), {out.data(), out.size()});
    });
  }

 private:
  using Checksum = std::uint32_t;

  static Checksum checksum_of(std::span<const std::byte> bytes, std::size_t count) {
    return static_cast<Checksum>(absorb_key(checksum(bytes), count));
  }

  const Codec codec_;
  const std::uint64_t seed_;
  std::mutex mutex_;  // Serializes the calls, which run without the GIL.
  std::uint64_t round_ = 0;
  std::vector<float> state_;
};

}  // namespace

void bind_codec(nb::module_& module) {
  using namespace nb::literals;
  module.def("codec_names", &codec_names, "The built-in codecs.");
  nb::class_<StandaloneCodec>(module, "Codec", "A codec on float32 values.")
      .def(nb::init<const std::string&, std::uint64_t, bool, const Makers&>(), "spec"_a, "seed"_a,
           "choco"_a, "makers"_a)
      .def_prop_ro("spec", &StandaloneCodec::spec)
      .def("encode", &StandaloneCodec::encode, "values"_a.noconvert(), "rows"_a,
           nb::sig("def encode(self, values: object, rows: int) -> bytes"), "Encodes one tensor.")
      .def("decode", &StandaloneCodec::decode, "payload"_a, "out"_a.noconvert(),
           "Decodes one tensor into `out`.");
}

}  // namespace rumor::python
