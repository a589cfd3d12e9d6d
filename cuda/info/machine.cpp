#include "cuda/info/machine.h"

#include <dlfcn.h>

#include <array>
#include <cstdlib>
#include <filesystem>
#include <fstream>

#include "core/util/text.h"

namespace rumor::cuda {
namespace {

namespace fs = std::filesystem;

// These are the driver's numbers. Its header is not at hand in a build without CUDA.
constexpr int kSuccess = 0;
constexpr int kStubLibrary = 34;
constexpr int kNoDevice = 100;
constexpr int kNotFound = 500;
constexpr int kCapabilityMajor = 75;
constexpr int kCapabilityMinor = 76;

// Calls the driver's functions by name, and remembers the first failure.
class DriverLibrary {
 public:
  // The library stays loaded, because a driver that has started has threads of its own.
  DriverLibrary() : handle_(dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL)) {}

  bool is_loaded() const { return handle_ != nullptr; }
  int status() const { return status_; }

  // Does nothing after a failure.
  template <typename... Arguments>
  void call(const char* name, Arguments... arguments) {
    if (status_ == kSuccess) status_ = invoke(name, arguments...);
  }

  std::string status_name() const {
    // The toolkit's stub fails every call, including the one that names an error.
    if (status_ == kStubLibrary) return "CUDA_ERROR_STUB_LIBRARY";
    const char* name = nullptr;
    invoke("cuGetErrorName", status_, &name);
    return name != nullptr ? name : cat("error ", status_);
  }

 private:
  template <typename... Arguments>
  int invoke(const char* name, Arguments... arguments) const {
    auto* function = reinterpret_cast<int (*)(Arguments...)>(dlsym(handle_, name));
    return function != nullptr ? function(arguments...) : kNotFound;
  }

  void* handle_;
  int status_ = kSuccess;
};

std::string first_word_of(const fs::path& file) {
  std::string word;
  std::ifstream(file) >> word;
  return word;
}

std::size_t count_cards() {
  std::size_t cards = 0;
  std::error_code ignored;
  for (const auto& device : fs::directory_iterator("/sys/bus/pci/devices", ignored)) {
    const bool is_nvidias = first_word_of(device.path() / "vendor") == "0x10de";
    // Class 3 is that of display controllers, which includes GPUs with no display.
    if (is_nvidias && first_word_of(device.path() / "class").starts_with("0x03")) ++cards;
  }
  return cards;
}

Gpu read_gpu(DriverLibrary& library, int index) {
  int device = 0;
  int major = 0;
  int minor = 0;
  std::size_t bytes = 0;
  std::array<char, 256> name{};
  library.call("cuDeviceGet", &device, index);
  library.call("cuDeviceGetName", name.data(), static_cast<int>(name.size() - 1), device);
  library.call("cuDeviceGetAttribute", &major, kCapabilityMajor, device);
  library.call("cuDeviceGetAttribute", &minor, kCapabilityMinor, device);
  library.call("cuDeviceTotalMem_v2", &bytes, device);
  return {name.data(), 10 * major + minor, bytes};
}

std::optional<Driver> read_driver() {
  DriverLibrary library;
  if (!library.is_loaded()) return std::nullopt;
  Driver driver;
  driver.release = first_word_of("/sys/module/nvidia/version");
  int count = 0;
  library.call("cuDriverGetVersion", &driver.cuda_version);
  library.call("cuInit", 0U);
  library.call("cuDeviceGetCount", &count);
  for (int index = 0; index < count; ++index) {
    Gpu gpu = read_gpu(library, index);
    if (library.status() == kSuccess) driver.gpus.push_back(std::move(gpu));
  }
  if (library.status() != kSuccess && library.status() != kNoDevice)
    driver.error = library.status_name();
  return driver;
}

}  // namespace

Machine this_machine() {
  Machine machine = {.cards = count_cards(), .driver = read_driver()};
  if (const char* visible = std::getenv("CUDA_VISIBLE_DEVICES")) machine.visible_devices = visible;
  return machine;
}

}  // namespace rumor::cuda
