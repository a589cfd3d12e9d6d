#pragma once

#include <c10/core/Device.h>

#include "daemon/job.h"

namespace rumor::daemon {

/// What decides on a device, beside the job.
struct DeviceFacts {
  bool libtorch_has_cuda = false;
  int gpus = 0;
  int local_rank = 0;  ///< This peer's number among those that a launcher started on this host.
};

/// Gathers the facts of this process. For a job on the CPU, it leaves the driver alone.
DeviceFacts find_device_facts(const DeviceSpec& spec);

/// Returns the device to train on. Local peers that name no GPU take the GPUs in turn.
/// Throws InvalidArgument if the job's device is not there.
c10::Device choose_device(const DeviceSpec& spec, const DeviceFacts& facts);

}  // namespace rumor::daemon
