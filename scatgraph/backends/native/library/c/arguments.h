/* Validates an operator's inputs and allocates its outputs. Kernels trust these sizes. */
#pragma once
#include <inttypes.h>
#include <string.h>

#include "program.h"

/* `*image_count` is negative until the first batched input sets it. */
static OrtStatus *check_tensor_type(const OrtApi *api, const OrtTensorInfo *info, size_t index,
                                    const TensorType *expected, int64_t *image_count) {
  int element_type;
  size_t rank;
  RETURN_IF_ERROR(api->GetTensorElementType(info, &element_type));
  RETURN_IF_ERROR(api->GetDimensionsCount(info, &rank));
  if (element_type != ELEMENT_TYPE)
    return create_error(api, ORT_INVALID_ARGUMENT, "input %zu has element type %d; expected %d",
                        index, element_type, ELEMENT_TYPE);
  if (rank != expected->rank)
    return create_error(api, ORT_INVALID_ARGUMENT, "input %zu has rank %zu; expected %zu", index,
                        rank, expected->rank);
  int64_t dimensions[rank + 1];
  RETURN_IF_ERROR(api->GetDimensions(info, dimensions, rank));
  if (*image_count < 0) *image_count = dimensions[0];
  for (size_t axis = 0; axis < rank; axis++) {
    int64_t size = expected->dimensions[axis] < 0 ? *image_count : expected->dimensions[axis];
    if (dimensions[axis] != size)
      return create_error(api, ORT_INVALID_ARGUMENT,
                          "input %zu has size %" PRId64 " on axis %zu; expected %" PRId64, index,
                          dimensions[axis], axis, size);
  }
  return NULL;
}

static OrtStatus *get_input(const OrtApi *api, OrtKernelContext *context, size_t index,
                            const TensorType *expected, int64_t *image_count, void **data) {
  const OrtValue *value;
  OrtTensorInfo *info;
  RETURN_IF_ERROR(api->KernelContext_GetInput(context, index, &value));
  if (!value) return create_error(api, ORT_INVALID_ARGUMENT, "input %zu is missing", index);
  RETURN_IF_ERROR(api->GetTensorTypeAndShape(value, &info));
  OrtStatus *status = check_tensor_type(api, info, index, expected, image_count);
  api->ReleaseTensorTypeAndShapeInfo(info);
  RETURN_IF_ERROR(status);
  RETURN_IF_ERROR(api->GetTensorMutableData(value, data));
  size_t byte_count = expected->element_count * ELEMENT_BYTES;
  if (expected->content && memcmp(*data, expected->content, byte_count))
    return create_error(api, ORT_INVALID_ARGUMENT,
                        "it was built for other values of the parameter at input %zu", index);
  return NULL;
}

static OrtStatus *allocate_output(const OrtApi *api, OrtKernelContext *context, size_t index,
                                  const TensorType *type, int64_t image_count, void **data) {
  int64_t dimensions[type->rank];
  memcpy(dimensions, type->dimensions, sizeof dimensions);
  dimensions[0] = image_count;
  OrtValue *value;
  RETURN_IF_ERROR(api->KernelContext_GetOutput(context, index, dimensions, type->rank, &value));
  if (!value) return create_error(api, ORT_INVALID_ARGUMENT, "output %zu is missing", index);
  return api->GetTensorMutableData(value, data);
}

/* Fill `arguments` with the data of the inputs, then of the outputs, and set `*image_count`. */
static OrtStatus *get_arguments(const OrtApi *api, OrtKernelContext *context,
                                const Program *program, char **arguments, int64_t *image_count) {
  const TensorType *type = program->tensors;
  void *data;
  *image_count = -1;
  for (size_t index = 0; index < program->input_count + program->parameter_count; index++) {
    RETURN_IF_ERROR(get_input(api, context, index, type++, image_count, &data));
    if (index < program->input_count) *arguments++ = data;
  }
  for (size_t index = 0; index < program->output_count; index++) {
    RETURN_IF_ERROR(allocate_output(api, context, index, type++, *image_count, &data));
    *arguments++ = data;
  }
  return NULL;
}
