// libFuzzer's way into the target RUMOR_FUZZ_TARGET. The last argument is the folder of the corpus.

#include <cstdint>
#include <cstdlib>

#include "core/util/text.h"
#include "runtime/util/files.h"
#include "tests/fuzz/target.h"

// NOLINTBEGIN(readability-identifier-naming, readability-non-const-parameter): libFuzzer's names.
extern "C" int LLVMFuzzerInitialize(int* argc, char*** argv) {
  setenv("RUMOR_LOG", "off", 0);
  const std::filesystem::path corpus = (*argv)[*argc - 1];
  if (!std::filesystem::is_directory(corpus)) return 0;
  std::size_t number = 0;
  for (const std::string& seed : rumor::test::RUMOR_FUZZ_TARGET().seeds()) {
    rumor::replace_file(corpus / rumor::cat("seed-", number++), seed);
  }
  return 0;
}

extern "C" int LLVMFuzzerTestOneInput(const std::uint8_t* data, std::size_t size) {
  rumor::test::RUMOR_FUZZ_TARGET().run(std::as_bytes(std::span(data, size)));
  return 0;
}
// NOLINTEND(readability-identifier-naming, readability-non-const-parameter)
