/* The types of the generated model.h, and the error helpers that all sources share. */
#pragma once
#include <stdarg.h>
#include <stdio.h>

#include "onnxruntime_abi.h"

#define HIDDEN __attribute__((visibility("hidden")))

typedef void KernelFunction(void); /* only the driver calls kernels */
typedef KernelFunction *KernelPointer;
typedef void DriverFunction(const int64_t *code, const KernelPointer *kernels, void **buffers,
                            int64_t image_count, int64_t *state, int (*yield)(void));

typedef struct {
  const char *name; /* null in the last entry */
  unsigned leaf, register_index, bit;
} CpuFeature;

typedef struct {
  size_t rank;
  const int64_t *dimensions; /* -1 is the batch size */
  size_t element_count;      /* of one image, or of a whole parameter */
  const char *content;       /* a parameter's values, which are compiled into `constants` */
} TensorType;

/* A linked program, and the signature of its operator. */
typedef struct {
  const char *name;
  const int64_t *code;
  const char *constants;
  const KernelPointer *kernels;
  const TensorType *tensors; /* inputs, then parameters, then outputs */
  size_t input_count, parameter_count, output_count;
  size_t chunk_size, arena_bytes, scratch_bytes, state_size;
  double image_nanoseconds; /* estimated */
} Program;

#include "model.h"

#define RETURN_IF_ERROR(call)          \
  do {                                 \
    OrtStatus *error_status = (call);  \
    if (error_status) return error_status; \
  } while (0)

__attribute__((format(printf, 3, 4)))
static OrtStatus *create_error(const OrtApi *api, int code, const char *format, ...) {
  char message[512];
  int prefix_length = snprintf(message, sizeof message, "scatgraph kernel library: ");
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(message + prefix_length, sizeof message - prefix_length, format, arguments);
  va_end(arguments);
  return api->CreateStatus(code, message);
}
