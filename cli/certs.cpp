#include <rumor/error.h>

#include <iostream>

#include "cli/commands.h"
#include "cli/show_topology.h"
#include "core/util/text.h"
#include "runtime/security/certificates.h"

namespace rumor::cli {

int make_certs(const CertsArguments& arguments) {
  std::vector<std::string> names = arguments.names;
  std::filesystem::path folder = arguments.out;
  if (!arguments.topology.file.empty() || arguments.topology.peers != 0) {
    const Topology topology = choose_topology(arguments.topology);
    names.insert(names.begin(), topology.names.begin(), topology.names.end());
    if (folder.empty()) folder = topology.tls;
  }
  if (names.empty()) throw InvalidArgument("give a topology file, -n N or --name NAME.");
  if (folder.empty()) folder = "certs";

  const std::vector<std::string> made = make_certificates(folder, names, arguments.days);
  if (made.empty()) {
    std::cout << "Every peer has a valid certificate in " << folder.string() << " already.\n";
    return 0;
  }
  std::cout << "Made certificates in " << folder.string() << " for " << join(made) << ".\n"
            << "Each peer needs ca.crt and its own two files in peers/. Keep ca.key to yourself.\n";
  return 0;
}

}  // namespace rumor::cli
