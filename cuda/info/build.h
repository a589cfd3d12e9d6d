#pragma once

#include <optional>
#include <string>

namespace rumor::cuda {

/// The CUDA that is compiled into this program.
struct Build {
  int runtime_version = 0;    ///< As CUDA numbers it: 12080 is 12.8.
  std::string architectures;  ///< In CMake's words, with commas: "75,80-real".
};

/// Returns nothing in a build without CUDA. It needs no driver.
std::optional<Build> this_build();

}  // namespace rumor::cuda
