// Stands in for libcuda.so.1, with two GPUs. FAKE_CUDA is the driver's version of CUDA, and
// FAKE_STATUS is what it fails to start with.

#include <stdio.h>
#include <stdlib.h>

static const struct {
  const char* name;
  int major, minor;
  size_t bytes;
} gpus[] = {{"Tesla T4", 7, 5, 16000000000}, {"Tesla P100", 6, 0, 12000000000}};

int cuInit(unsigned flags) { return atoi(getenv("FAKE_STATUS")); }

int cuDriverGetVersion(int* version) {
  *version = atoi(getenv("FAKE_CUDA"));
  return 0;
}

int cuGetErrorName(int status, const char** name) {
  *name = status == 803 ? "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH" : NULL;
  return *name == NULL;
}

int cuDeviceGetCount(int* count) {
  *count = 2;
  return 0;
}

int cuDeviceGet(int* device, int index) {
  *device = index;
  return 0;
}

int cuDeviceGetName(char* name, int size, int device) {
  snprintf(name, size, "%s", gpus[device].name);
  return 0;
}

int cuDeviceGetAttribute(int* value, int attribute, int device) {
  *value = attribute == 75 ? gpus[device].major : gpus[device].minor;
  return attribute != 75 && attribute != 76;
}

int cuDeviceTotalMem_v2(size_t* bytes, int device) {
  *bytes = gpus[device].bytes;
  return 0;
}
