// Stands in for libcuda.so.1. It describes the GPUs of its build's flags, runs nothing, and prints what a
// test needs to see. test_machines.py adds the functions that only have to succeed.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static const struct {
  const char* name;
  int sm, multiprocessors, mhz, memory_mhz, bus_bits, shared_kib, mib, integrated;
} gpus[] = {GPUS};

// The one range of host memory that is mapped. The GPU sees it at another address.
static uintptr_t mapped, mapped_bytes;
static const uintptr_t kAlias = 1ull << 50;
void map_host_memory(uintptr_t start, uintptr_t bytes) {
  mapped = start;
  mapped_bytes = bytes;
}

int cuDriverGetVersion(int* version) {
  *version = VERSION;
  return 0;
}
// NVRTC opens the driver too, and crashes on one that lacks this.
int cuGetExportTable(void) { return 801; }

int cuDeviceGetCount(int* count) {
  *count = sizeof gpus / sizeof *gpus;
  return 0;
}
int cuDeviceGetName(char* name, int size, int gpu) {
  snprintf(name, size, "%s", gpus[gpu].name);
  return 0;
}
int cuDeviceTotalMem_v2(size_t* bytes, int gpu) {
  *bytes = (size_t)gpus[gpu].mib << 20;
  return 0;
}
int cuDeviceGetAttribute(int* value, int attribute, int gpu) {
  switch (attribute) {
    case 13: *value = 1000 * gpus[gpu].mhz; return 0;
    case 16: *value = gpus[gpu].multiprocessors; return 0;
    case 18: *value = gpus[gpu].integrated; return 0;
    case 36: *value = 1000 * gpus[gpu].memory_mhz; return 0;
    case 37: *value = gpus[gpu].bus_bits; return 0;
    case 75: *value = gpus[gpu].sm / 10; return 0;
    case 76: *value = gpus[gpu].sm % 10; return 0;
    case 97: *value = gpus[gpu].shared_kib << 10; return 0;
    default: return 1;
  }
}
static int started_gpu;
int cuDevicePrimaryCtxRetain(const void** context, int gpu) {
  started_gpu = gpu;
  fprintf(stderr, "driver: started GPU %d\n", gpu);
  *context = &gpus[gpu];
  return 0;
}
static const void* current_context;
int cuCtxSetCurrent(const void* context) {
  current_context = context;
  return 0;
}
int cuCtxGetCurrent(const void** context) {
  *context = current_context;
  return 0;
}
int cuCtxGetDevice(int* gpu) {
  *gpu = started_gpu;
  return 0;
}

int cuMemAlloc_v2(uintptr_t* address) {
  static uintptr_t last = 1ull << 52;
  *address = last += 1ull << 33;
  return 0;
}
int cuMemAllocHost_v2(void** memory, size_t bytes) {
  *memory = calloc(bytes, 1);
  return 0;
}
int cuMemcpyDtoHAsync_v2(void* to, uintptr_t from, size_t bytes) {
  memset(to, 0, bytes);
  return 0;
}
int cuMemcpyDtoDAsync_v2(uintptr_t to, uintptr_t from) {
  const uintptr_t on_host = (to < from ? to : from) - kAlias;
  if (on_host - mapped < mapped_bytes) fprintf(stderr, "driver: copied mapped memory\n");
  return 0;
}
int cuPointerGetAttributes(unsigned count, const int* asked, void** answers, uintptr_t address) {
  // What cuMemAlloc gave lies on the GPU that was started last.
  for (unsigned i = 0; i < count && address >> 52 != 0; ++i) {
    if (asked[i] == 2) *(unsigned*)answers[i] = 2;
    if (asked[i] == 3) *(uintptr_t*)answers[i] = address;
    if (asked[i] == 9) *(int*)answers[i] = started_gpu;
    if (asked[i] == 11) *(uintptr_t*)answers[i] = address >> 33 << 33;
    if (asked[i] == 13) *(unsigned*)answers[i] = 1;
  }
  for (unsigned i = 0; i < count && address - mapped < mapped_bytes; ++i) {
    if (asked[i] == 2 || asked[i] == 13) *(unsigned*)answers[i] = 1;
    if (asked[i] == 3) *(uintptr_t*)answers[i] = address + kAlias;
    if (asked[i] == 11) *(uintptr_t*)answers[i] = mapped;
  }
  return 0;
}

int cuModuleLoadData(const void** module, const char* image) {
  fprintf(stderr, "driver: loaded %s\n", memcmp(image, "\177ELF", 4) == 0 ? "a cubin" : "PTX");
  *module = gpus;
  return 0;
}
// A kernel's arguments are searched for the GPU's address of the mapped memory.
int cuLaunchKernelEx(const void* config, const void* function, uintptr_t** parameters) {
  for (int i = 0; i < 16; ++i)
    if (parameters[0][i] - kAlias - mapped < mapped_bytes) fprintf(stderr, "driver: used mapped memory\n");
  return 0;
}
int cuStreamSynchronize(uintptr_t stream) {
  if (stream != 0) fprintf(stderr, "driver: waited for stream %zu\n", stream);
  return 0;
}
int cuEventElapsedTime(float* ms) {
  *ms = 0.1f;
  return 0;
}
