/* The subset of onnxruntime's C ABI that the library uses. Its tables only grow at the end. */
#pragma once
#include <stddef.h>
#include <stdint.h>

#define ORT_API_VERSION 24

enum { ORT_FAIL = 1, ORT_INVALID_ARGUMENT = 2 };
enum { ORT_TYPE_INT64 = 7 };

typedef struct OrtCustomOp OrtCustomOp;
typedef struct OrtCustomOpDomain OrtCustomOpDomain;
typedef struct OrtKernelContext OrtKernelContext;
typedef struct OrtKernelInfo OrtKernelInfo;
typedef struct OrtKeyValuePairs OrtKeyValuePairs;
typedef struct OrtSessionOptions OrtSessionOptions;
typedef struct OrtStatus OrtStatus;
typedef struct OrtTensorInfo OrtTensorInfo;
typedef struct OrtValue OrtValue;

/* Declares the function at `index` in onnxruntime's table of function pointers. */
#define API_FUNCTION(index, result, name, ...) \
  struct { void *before_##name[index]; result (*name)(__VA_ARGS__); }

typedef union {
  OrtStatus *(*CreateStatus)(int code, const char *message);
  API_FUNCTION(26, OrtStatus *, CreateCustomOpDomain, const char *, OrtCustomOpDomain **);
  API_FUNCTION(27, OrtStatus *, CustomOpDomain_Add, OrtCustomOpDomain *, const OrtCustomOp *);
  API_FUNCTION(28, OrtStatus *, AddCustomOpDomain, OrtSessionOptions *, OrtCustomOpDomain *);
  API_FUNCTION(51, OrtStatus *, GetTensorMutableData, const OrtValue *, void **);
  API_FUNCTION(60, OrtStatus *, GetTensorElementType, const OrtTensorInfo *, int *);
  API_FUNCTION(61, OrtStatus *, GetDimensionsCount, const OrtTensorInfo *, size_t *);
  API_FUNCTION(62, OrtStatus *, GetDimensions, const OrtTensorInfo *, int64_t *, size_t);
  API_FUNCTION(65, OrtStatus *, GetTensorTypeAndShape, const OrtValue *, OrtTensorInfo **);
  API_FUNCTION(87, OrtStatus *, KernelInfoGetAttribute_string, const OrtKernelInfo *, const char *,
               char *, size_t *);
  API_FUNCTION(90, OrtStatus *, KernelContext_GetInput, const OrtKernelContext *, size_t,
               const OrtValue **);
  API_FUNCTION(91, OrtStatus *, KernelContext_GetOutput, OrtKernelContext *, size_t,
               const int64_t *, size_t, OrtValue **);
  API_FUNCTION(99, void, ReleaseTensorTypeAndShapeInfo, OrtTensorInfo *);
  API_FUNCTION(130, OrtStatus *, AddSessionConfigEntry, OrtSessionOptions *, const char *,
               const char *);
  API_FUNCTION(237, OrtStatus *, HasSessionConfigEntry, const OrtSessionOptions *, const char *,
               int *);
  API_FUNCTION(274, OrtStatus *, KernelContext_ParallelFor, const OrtKernelContext *,
               void (*)(void *, size_t), size_t, size_t, void *);
  API_FUNCTION(297, const char *, GetKeyValue, const OrtKeyValuePairs *, const char *);
  API_FUNCTION(300, void, ReleaseKeyValuePairs, OrtKeyValuePairs *);
  API_FUNCTION(391, OrtStatus *, KernelInfo_GetConfigEntries, const OrtKernelInfo *,
               OrtKeyValuePairs **);
} OrtApi;

typedef struct {
  const OrtApi *(*GetApi)(uint32_t version);
  const char *(*GetVersionString)(void);
} OrtApiBase;

/* The `void *` members are optional callbacks, which stay null. */
struct OrtCustomOp {
  uint32_t version;
  void *CreateKernel;
  const char *(*GetName)(const OrtCustomOp *);
  const char *(*GetExecutionProviderType)(const OrtCustomOp *);
  int (*GetInputType)(const OrtCustomOp *, size_t);
  size_t (*GetInputTypeCount)(const OrtCustomOp *);
  int (*GetOutputType)(const OrtCustomOp *, size_t);
  size_t (*GetOutputTypeCount)(const OrtCustomOp *);
  void *KernelCompute;
  void (*KernelDestroy)(void *);
  int (*GetInputCharacteristic)(const OrtCustomOp *, size_t);
  int (*GetOutputCharacteristic)(const OrtCustomOp *, size_t);
  int (*GetInputMemoryType)(const OrtCustomOp *, size_t);
  void *GetVariadicInputMinArity, *GetVariadicInputHomogeneity;
  void *GetVariadicOutputMinArity, *GetVariadicOutputHomogeneity;
  OrtStatus *(*CreateKernelV2)(const OrtCustomOp *, const OrtApi *, const OrtKernelInfo *, void **);
  OrtStatus *(*KernelComputeV2)(void *, OrtKernelContext *);
  void *InferOutputShapeFn, *GetStartVersion, *GetEndVersion;
  void *GetMayInplace, *ReleaseMayInplace, *GetAliasMap, *ReleaseAliasMap;
};
