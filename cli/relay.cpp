// The command `rumor relay`.

#include <rumor/error.h>
#include <sys/resource.h>

#include <thread>

#include "cli/commands.h"
#include "core/util/text.h"
#include "runtime/relay/relay_server.h"
#include "runtime/security/certificates.h"
#include "runtime/util/command.h"
#include "runtime/util/log.h"

namespace rumor::cli {
namespace {

Address read_listen(const std::string& text) {
  try {
    return Address::parse(text);
  } catch (const InvalidArgument& error) {
    throw InvalidArgument(cat("--listen is ", error.what()));
  }
}

RelayAdmission find_admission(const RelayArguments& arguments) {
  RelayAdmission admission{std::string(trim(environment_variable("RUMOR_TOKEN")))};
  const std::string folder =
      arguments.tls.empty() ? environment_variable("RUMOR_TLS") : arguments.tls;
  if (!folder.empty()) admission.authority = read_authority(folder);
  return admission;
}

// Each link takes two descriptors, and the usual soft limit is 1,024.
void raise_descriptor_limit() {
  rlimit limit{};
  if (getrlimit(RLIMIT_NOFILE, &limit) != 0) return;
  limit.rlim_cur = limit.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limit);
}

}  // namespace

int run_relay(const RelayArguments& arguments) {
  const Address address = read_listen(arguments.listen);
  const RelayAdmission admission = find_admission(arguments);
  std::vector<std::string> demands;
  if (!admission.token.empty()) demands.emplace_back("the token");
  if (!admission.authority.empty()) demands.emplace_back("a certificate under ca.crt");
  if (demands.empty() && !address.is_loopback() && !arguments.insecure) {
    throw InvalidArgument(cat("the relay would listen on ", address.text(),
                              ", beyond loopback, and admit anyone. Set RUMOR_TOKEN to the peers' "
                              "secret, or give --tls DIR with their ca.crt, or --insecure."));
  }
  raise_descriptor_limit();
  catch_stop_signals();
  const RelayServer server(address, admission);
  Log("relay").info(cat("listens on ", address.text(), ", and admits ",
                        demands.empty() ? "anyone" : "callers with " + join(demands, " and ")));
  while (stop_signal() == 0) std::this_thread::sleep_for(std::chrono::milliseconds(50));
  return 0;
}

}  // namespace rumor::cli
