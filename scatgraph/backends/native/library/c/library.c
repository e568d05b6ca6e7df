/* The custom operators of one model, and the entry point that registers them.
 *
 * Registering a domain also adds a session configuration entry with the domain's name. So each
 * domain is registered once, and the check operator sees the domains of all libraries.
 */
#include "arguments.h"
#include "cpu_check.h"
#include "executor.h"

typedef struct {
  OrtCustomOp base;
  const Program *program; /* null for the check operator */
} Operator;

static const Program *get_program(const OrtCustomOp *op) { return ((const Operator *)op)->program; }

static const char *get_name(const OrtCustomOp *op) {
  return get_program(op) ? get_program(op)->name : CHECK_OPERATOR;
}

static size_t get_input_count(const OrtCustomOp *op) {
  return get_program(op) ? get_program(op)->input_count + get_program(op)->parameter_count : 0;
}

static size_t get_output_count(const OrtCustomOp *op) {
  return get_program(op) ? get_program(op)->output_count : 1;
}

static int get_element_type(const OrtCustomOp *op, size_t index) {
  return get_program(op) ? ELEMENT_TYPE : ORT_TYPE_INT64;
}

/* Null selects the CPU provider. */
static const char *get_provider(const OrtCustomOp *op) { return NULL; }

/* Zero means a required argument, and the default memory type. */
static int get_default_property(const OrtCustomOp *op, size_t index) { return 0; }

static OrtStatus *create_program_kernel(const OrtCustomOp *op, const OrtApi *api,
                                        const OrtKernelInfo *info, void **kernel) {
  *kernel = create_executor(api, get_program(op));
  return *kernel ? NULL : create_error(api, ORT_FAIL, "out of memory");
}

static OrtStatus *compute_program(void *kernel, OrtKernelContext *context) {
  Executor *executor = kernel;
  const Program *program = executor->program;
  char *arguments[program->input_count + program->output_count];
  int64_t image_count;
  RETURN_IF_ERROR(get_arguments(executor->api, context, program, arguments, &image_count));
  return run_batch(executor, context, arguments, image_count);
}

/* Fail unless the session has the library of the node's model. The kernel's state is `api`. */
static OrtStatus *create_check_kernel(const OrtCustomOp *op, const OrtApi *api,
                                      const OrtKernelInfo *info, void **kernel) {
  char domain[256];
  size_t size = sizeof domain;
  OrtKeyValuePairs *entries;
  RETURN_IF_ERROR(api->KernelInfoGetAttribute_string(info, CHECK_ATTRIBUTE, domain, &size));
  RETURN_IF_ERROR(api->KernelInfo_GetConfigEntries(info, &entries));
  bool is_registered = api->GetKeyValue(entries, domain) != NULL;
  api->ReleaseKeyValuePairs(entries);
  *kernel = (void *)api;
  if (is_registered) return NULL;
  return create_error(api, ORT_INVALID_ARGUMENT,
                      "it was built for another model (" MODEL_DOMAIN ", not %s); register the"
                      " library that was written with this model", domain);
}

static OrtStatus *compute_check(void *kernel, OrtKernelContext *context) {
  const OrtApi *api = kernel;
  OrtValue *unused_scalar;
  return api->KernelContext_GetOutput(context, 0, NULL, 0, &unused_scalar);
}

static void destroy_check_kernel(void *kernel) {}

static Operator check_operator, program_operators[OPERATOR_COUNT + 1];

static Operator create_operator(const Program *program) {
  OrtCustomOp base = {
      .version = ORT_API_VERSION,
      .GetName = get_name,
      .GetExecutionProviderType = get_provider,
      .GetInputType = get_element_type,
      .GetInputTypeCount = get_input_count,
      .GetOutputType = get_element_type,
      .GetOutputTypeCount = get_output_count,
      .GetInputCharacteristic = get_default_property,
      .GetOutputCharacteristic = get_default_property,
      .GetInputMemoryType = get_default_property,
      .CreateKernelV2 = program ? create_program_kernel : create_check_kernel,
      .KernelComputeV2 = program ? compute_program : compute_check,
      .KernelDestroy = program ? destroy_executor : destroy_check_kernel,
  };
  return (Operator){base, program};
}

__attribute__((constructor)) static void initialize_operators(void) {
  check_operator = create_operator(NULL);
  for (size_t index = 0; PROGRAMS[index]; index++)
    program_operators[index] = create_operator(PROGRAMS[index]);
}

static OrtStatus *register_domain(const OrtApi *api, OrtSessionOptions *options, const char *name,
                                  const Operator *operators, size_t operator_count) {
  int is_registered;
  RETURN_IF_ERROR(api->HasSessionConfigEntry(options, name, &is_registered));
  if (is_registered) return NULL;
  /* The domain must outlive every session, and onnxruntime reports no such time: it is leaked. */
  OrtCustomOpDomain *domain;
  RETURN_IF_ERROR(api->CreateCustomOpDomain(name, &domain));
  for (size_t index = 0; index < operator_count; index++)
    RETURN_IF_ERROR(api->CustomOpDomain_Add(domain, &operators[index].base));
  RETURN_IF_ERROR(api->AddCustomOpDomain(options, domain));
  return api->AddSessionConfigEntry(options, name, "registered");
}

__attribute__((visibility("default")))
OrtStatus *RegisterCustomOps(OrtSessionOptions *options, const OrtApiBase *api_base) {
  const OrtApi *api = api_base->GetApi(ORT_API_VERSION);
  if (!api)
    return create_error(api_base->GetApi(1), ORT_FAIL, "it needs onnxruntime 1.%d or later, not %s",
                        ORT_API_VERSION, api_base->GetVersionString());
  RETURN_IF_ERROR(check_cpu(api));
  RETURN_IF_ERROR(register_domain(api, options, CHECK_DOMAIN, &check_operator, 1));
  return register_domain(api, options, MODEL_DOMAIN, program_operators, OPERATOR_COUNT);
}
