/* Checks the CPU and the operating system against the instruction set of the kernels. */
#pragma once
#include "program.h"

#ifdef __x86_64__
#include <cpuid.h>

#define OSXSAVE_BIT 27

static int has_cpuid_bit(unsigned leaf, unsigned register_index, unsigned bit) {
  unsigned registers[4];
  return __get_cpuid_count(leaf, 0, &registers[0], &registers[1], &registers[2], &registers[3]) &&
         (registers[register_index] >> bit & 1);
}

static OrtStatus *check_cpu(const OrtApi *api) {
  for (const CpuFeature *feature = CPU_FEATURES; feature->name; feature++)
    if (!has_cpuid_bit(feature->leaf, feature->register_index, feature->bit))
      return create_error(api, ORT_FAIL,
                          "it was built for " CPU_NAME ", and this CPU lacks %s; build it on this"
                          " machine, or run the model without it", feature->name);
  unsigned register_state = 0;
  if (has_cpuid_bit(1, 2, OSXSAVE_BIT))
    __asm__ volatile("xgetbv" : "=a"(register_state) : "c"(0) : "edx");
  if ((register_state & REGISTER_STATE_MASK) != REGISTER_STATE_MASK)
    return create_error(api, ORT_FAIL, "it was built for " CPU_NAME ", whose vector registers the"
                        " operating system has not enabled; run the model without it");
  return NULL;
}
#else
/* On other architectures, kernels use the baseline instruction set. */
static OrtStatus *check_cpu(const OrtApi *api) { return NULL; }
#endif
