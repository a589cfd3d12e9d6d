// chaos FIRST COUNT runs that many seeds. With one seed, it prints its faults and the peers' logs.

#include <cstdlib>
#include <iostream>

#include "core/util/text.h"
#include "tests/chaos/chaos.h"

int main(int argc, char** argv) {
  const auto first = rumor::parse_integer(argc > 1 ? argv[1] : "");
  const auto count = rumor::parse_integer(argc > 2 ? argv[2] : "1");
  if (!first || !count || argc > 3) {
    std::cerr << "Usage: chaos FIRST_SEED [COUNT]\n";
    return 2;
  }
  if (*count > 1) setenv("RUMOR_LOG", "off", 1);
  std::uint64_t failed = 0;
  std::uint64_t faults = 0;
  std::uint64_t calls = 0;
  for (std::int64_t seed = *first; seed < *first + *count; ++seed) {
    for (const auto run : {rumor::test::run_chaos, rumor::test::run_training_oracle}) {
      const rumor::test::ChaosReport report = run(seed, *count == 1);
      faults += report.faults;
      calls += report.calls;
      if (report.failure.empty()) continue;
      ++failed;
      std::cout << "seed " << seed << " (" << report.setup << ") failed " << report.failure
                << "\nReplay it with: ./dev bench chaos=" << seed << "\n"
                << std::flush;
    }
  }
  std::cout << "seeds " << *first << " to " << *first + *count - 1 << ": " << failed
            << " failed, with " << faults << " faults and " << calls << " calls\n";
  return failed == 0 ? 0 : 1;
}
