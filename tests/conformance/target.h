#pragma once

#include <memory>
#include <span>
#include <stdexcept>
#include <string>
#include <vector>

#include "core/backend/backend.h"
#include "tests/conformance/plain_codec.h"

// One suite that every back end must pass. It uses no test framework and none of the engine's
// libraries, so that gpu-check builds it with nvcc and CMake alone.
namespace rumor::conformance {

/// A codec string, and an update rule to run with it.
struct Method {
  /// DCD-PSGD, which drops what the codec loses. It is implicit, so that a string can stand for it.
  // NOLINTNEXTLINE(google-explicit-constructor)
  Method(const char* codec)
      : Method({codec, CodecUse::kDropError}, {.after_send = {{kLive, kPublished}}}) {}
  Method(Compression its_codecs, UpdateRule its_rule)
      : codecs(std::move(its_codecs)), rule(std::move(its_rule)) {}

  Compression codecs;
  UpdateRule rule;
};

/// A back end, and the memory that its tensors live in.
class Target {
 public:
  virtual ~Target() = default;

  virtual int device() const = 0;
  /// Bind it before use.
  virtual std::unique_ptr<Backend> make_backend(const Schedule& schedule, const UpdateRule& rule,
                                                std::size_t replicas) = 0;
  virtual std::vector<std::byte> encode(const Codec& codec, std::span<const float> values,
                                        const EncodeContext& context) = 0;
  virtual void decode(const Codec& codec, std::span<const std::byte> payload,
                      std::span<float> values) = 0;

  /// Lives as long as the target.
  virtual std::byte* allocate(std::size_t bytes) = 0;
  /// Stands in for the user's own kernels: it is only queued on the user's stream.
  virtual void write(std::byte* to, std::span<const std::byte> bytes) = 0;
  virtual std::vector<std::byte> read(const std::byte* from, std::size_t bytes) = 0;
};

/// Tensors in host memory. It leaves the back end to a subclass.
class HostTarget : public Target {
 public:
  ~HostTarget() override;

  int device() const final { return kHost; }
  std::vector<std::byte> encode(const Codec& codec, std::span<const float> values,
                                const EncodeContext& context) final {
    return encode_tensor(codec, values, context);
  }
  void decode(const Codec& codec, std::span<const std::byte> payload,
              std::span<float> values) final {
    codec.decode(payload, values);
  }
  std::byte* allocate(std::size_t bytes) final;
  void write(std::byte* to, std::span<const std::byte> bytes) final;
  std::vector<std::byte> read(const std::byte* from, std::size_t bytes) final {
    return {from, from + bytes};
  }

 private:
  std::vector<std::span<std::byte>> mappings_;
};

/// The plain scalar code that the others are held against.
std::unique_ptr<Target> make_scalar_target();
/// Works on that device, and on a stream that is not the default one.
std::unique_ptr<Target> make_cuda_target(int device, bool keeps_state_on_host = false);

class Mismatch : public std::runtime_error {
 public:
  using std::runtime_error::runtime_error;
};

struct Case {
  const char* name;
  void (*run)(Target& target);  ///< Throws Mismatch if the target fails.
};

const std::vector<Case>& cases();

}  // namespace rumor::conformance
