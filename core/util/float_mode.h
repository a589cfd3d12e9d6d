#pragma once

#include <cfenv>

namespace rumor {

/// Pins this thread to IEEE arithmetic (round to nearest, denormals kept) while it lives. The host
/// program may flush denormals, and a replica would then differ from its owner.
class IeeeMode {
 public:
  IeeeMode() {
    std::fegetenv(&saved_);
    std::fesetenv(FE_DFL_ENV);
  }
  ~IeeeMode() { std::fesetenv(&saved_); }
  IeeeMode(const IeeeMode&) = delete;
  IeeeMode& operator=(const IeeeMode&) = delete;

 private:
  std::fenv_t saved_{};
};

}  // namespace rumor
