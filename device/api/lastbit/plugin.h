/* The C interface between lastbit and a module of kernels. lastbit's own back ends use it too.
 *
 * A module exports lastbit_plugin_entry, and may export lastbit_kernel_limits. It is loaded in a
 * child process, and one thread calls it. Zero or NULL is a valid value for every field that is
 * marked optional. */
#ifndef LASTBIT_PLUGIN_H
#define LASTBIT_PLUGIN_H

#include <stddef.h>
#include <stdint.h>
#include <string.h>

#ifdef __cplusplus
extern "C" {
#endif

/* These structs never change within a version, and later releases load every earlier version. */
#define LASTBIT_ABI_VERSION 1

typedef int32_t lastbit_status;
enum {
  LASTBIT_OK = 0,
  LASTBIT_UNSUPPORTED = 1,   /* the kernel declines this case: a skip */
  LASTBIT_UNAVAILABLE = 2,   /* no device, driver or library here: a skip */
  LASTBIT_OUT_OF_MEMORY = 3, /* the device still works afterwards */
  LASTBIT_ERROR = 4
};

/* With any status but LASTBIT_OK, write the cause here, naming the call that failed. */
typedef struct lastbit_message {
  char text[1024];
} lastbit_message;

/* Device types and type codes have DLPack's values. */
enum { LASTBIT_DEVICE_CPU = 1, LASTBIT_DEVICE_CUDA = 2, LASTBIT_DEVICE_ROCM = 10 };
enum {
  LASTBIT_CODE_INT = 0,
  LASTBIT_CODE_UINT = 1,
  LASTBIT_CODE_FLOAT = 2,
  LASTBIT_CODE_BFLOAT = 4,
  LASTBIT_CODE_BOOL = 6,
  LASTBIT_CODE_E4M3 = 10, /* DLPack's float8_e4m3fn */
  LASTBIT_CODE_E4M3FNUZ = 11,
  LASTBIT_CODE_E5M2 = 12,
  LASTBIT_CODE_E5M2FNUZ = 13,
  LASTBIT_CODE_E8M0 = 14, /* DLPack's float8_e8m0fnu */
  /* DLPack's float4_e2m1fn, with 4 bits. Shapes and strides count elements. The last axis is even
   * and has the stride 1, every other stride is even, and element 2i is the low half of byte i. */
  LASTBIT_CODE_E2M1 = 17
};

typedef struct lastbit_device {
  int32_t device_type;
  int32_t device_id;
} lastbit_device;

typedef struct lastbit_dtype {
  uint8_t code;
  uint8_t bits;
  uint16_t lanes; /* always 1 */
} lastbit_dtype;

/* Laid out as DLPack's DLTensor. */
typedef struct lastbit_tensor {
  void* data; /* device memory; NULL in `supports` and `workspace_bytes`, and may be when empty */
  lastbit_device device;
  int32_t ndim;
  lastbit_dtype dtype;
  const int64_t* shape;
  const int64_t* strides; /* in elements, never NULL */
  uint64_t byte_offset;   /* always 0 */
} lastbit_tensor;

typedef struct lastbit_argument {
  const char* name;
  lastbit_tensor tensor;
} lastbit_argument;

/* Every parameter of the operation is passed, defaults too. */
typedef struct lastbit_param {
  const char* name;
  const char* text;      /* a string's value, and NULL for any other type */
  const double* numbers; /* a number, a Boolean as 0 or 1, or a list */
  int32_t count;         /* of `numbers`: 0 for null and for a string */
} lastbit_param;

typedef struct lastbit_call lastbit_call;
struct lastbit_call {
  const char* op;
  const lastbit_argument* inputs;
  int32_t input_count;
  const lastbit_argument* outputs;
  int32_t output_count;
  const lastbit_param* params;
  int32_t param_count;
  void* stream;    /* a cudaStream_t or hipStream_t on a GPU; queue all work on it */
  void* workspace; /* `workspace_bytes` of uninitialised device memory, aligned to 256 */
  uint64_t workspace_bytes;
  uint64_t seed;           /* differs between repeats; emulators order their threads by it */
  const void* kernel_data; /* the kernel's `data` */
  /* For instrumented kernels, until the stream is synchronised: a NaN was made at `place`, such
   * as "file.cpp:12". The judge decides whether the inputs explain it. */
  void (*report_nan)(const lastbit_call* call, const char* place);
  void* host; /* lastbit's own */
};

enum {
  /* Takes any non-negative strides, and pointers aligned only to the element. Without this flag
   * tensors are contiguous, row-major and aligned to 256 bytes. */
  LASTBIT_KERNEL_STRIDED = 1,
  /* `run` neither allocates, synchronises nor reads back, so it can be captured in a graph. */
  LASTBIT_KERNEL_CAPTURABLE = 2,
  /* Writes attention's optional `lse` output. Without this flag it is not passed. */
  LASTBIT_KERNEL_WRITES_LSE = 4,
  /* The same flag, for any operation's optional outputs. */
  LASTBIT_KERNEL_WRITES_OPTIONAL = 4
};

typedef struct lastbit_kernel {
  const char* op;
  /* Queues the work, or does it. The harness synchronises afterwards. */
  lastbit_status (*run)(const lastbit_call* call, lastbit_message* message);
  const char* name;     /* optional: tells several kernels for one operation apart */
  const char* contract; /* optional: a shipped contract's name, or a contract's TOML text */
  /* Optional: a space-separated list of the first input's formats, such as "f32 bf16". */
  const char* formats;
  /* Optional: LASTBIT_OK, or LASTBIT_UNSUPPORTED with the reason. */
  lastbit_status (*supports)(const lastbit_call* call, lastbit_message* message);
  uint64_t (*workspace_bytes)(const lastbit_call* call); /* optional */
  uint32_t flags;
  const void* data;        /* optional */
  const char* description; /* optional */
} lastbit_kernel;

/* Memory and queues. Copies are complete on return. The event, graph and launch entries are
 * optional; the runtime checks that need them are skipped without them. */
typedef struct lastbit_runtime {
  /* Aligned to 256. Zero bytes give NULL and LASTBIT_OK; a failure gives NULL too. */
  lastbit_status (*allocate)(uint64_t bytes, void** pointer, lastbit_message* message);
  lastbit_status (*release)(void* pointer, lastbit_message* message);
  lastbit_status (*upload)(void* to, const void* from, uint64_t bytes, lastbit_message* message);
  lastbit_status (*download)(void* to, const void* from, uint64_t bytes, lastbit_message* message);
  lastbit_status (*create_stream)(void** stream, lastbit_message* message);
  lastbit_status (*synchronize)(void* stream, lastbit_message* message);
  lastbit_status (*destroy_stream)(void* stream, lastbit_message* message);

  lastbit_status (*create_event)(void** event, lastbit_message* message);
  lastbit_status (*record_event)(void* event, void* stream, lastbit_message* message);
  lastbit_status (*wait_event)(void* event, lastbit_message* message);
  lastbit_status (*elapsed_ms)(void* start, void* stop, float* ms, lastbit_message* message);
  lastbit_status (*destroy_event)(void* event, lastbit_message* message);

  lastbit_status (*begin_capture)(void* stream, lastbit_message* message);
  lastbit_status (*end_capture)(void* stream, void** graph, lastbit_message* message);
  lastbit_status (*launch_graph)(void* graph, void* stream, lastbit_message* message);
  lastbit_status (*destroy_graph)(void* graph, lastbit_message* message);

  /* Launches one block of `threads` threads that adds `threads` to the uint32_t at `counter`.
   * The runtime checks ask for more threads than a block can have, and expect an error. */
  lastbit_status (*launch_counter)(void* counter, uint32_t threads, void* stream,
                                   lastbit_message* message);
} lastbit_runtime;

/* For the report. The strings must last until `close`. */
typedef struct lastbit_environment {
  const char* device;
  const char* architecture;
  const char* driver;
  const char* toolkit;
} lastbit_environment;

typedef struct lastbit_plugin {
  uint32_t abi_version; /* LASTBIT_ABI_VERSION; first in every version */
  const char* name;
  const lastbit_kernel* kernels;
  int32_t kernel_count;
  int32_t device_type; /* optional: the CPU by default */
  /* Optional: without one, the harness uses host memory or its own CUDA or HIP runtime. */
  const lastbit_runtime* runtime;
  /* Optional: "hardware" (the default) or "emulated". */
  const char* execution;
  const char* compiler; /* optional */
  /* Optional: how `report_nan` sees a NaN, and what it cannot see. NULL: NaNs are not observed. */
  const char* nan_detector;
  const char* notes; /* optional: limits that a reader of the report should know */
  /* Optional: called before anything runs. LASTBIT_UNAVAILABLE skips the module. */
  lastbit_status (*open)(lastbit_environment* environment, lastbit_message* message);
  lastbit_status (*close)(lastbit_message* message); /* optional */
} lastbit_plugin;

#define LASTBIT_EXPORT __attribute__((visibility("default")))

/* Must not touch a device. */
LASTBIT_EXPORT const lastbit_plugin* lastbit_plugin_entry(void);

/* Optional: what one of the module's kernels takes, or NULL for no limit. The cases are then built
 * at those sizes, and it is never called with others. A kernel that declines what it cannot do
 * needs none of this. For example:
 *
 *   "D=64,128 Sk=1..8192 without=mask,bias"
 *   "K=16n,..4096 N=16n"
 *   "with=mixed_formats"
 *
 * Must not touch a device. */
LASTBIT_EXPORT const char* lastbit_kernel_limits(const lastbit_kernel* kernel);

/* NOLINTBEGIN(modernize-use-nullptr): this header is C too. */

/* The input or output of that name, or NULL. */
static inline const lastbit_tensor* lastbit_find_tensor(const lastbit_call* call,
                                                        const char* name) {
  for (int32_t i = 0; i < call->input_count; ++i)
    if (strcmp(call->inputs[i].name, name) == 0) return &call->inputs[i].tensor;
  for (int32_t i = 0; i < call->output_count; ++i)
    if (strcmp(call->outputs[i].name, name) == 0) return &call->outputs[i].tensor;
  return NULL;
}

/* The parameter of that name, or NULL. */
static inline const lastbit_param* lastbit_find_param(const lastbit_call* call, const char* name) {
  for (int32_t i = 0; i < call->param_count; ++i)
    if (strcmp(call->params[i].name, name) == 0) return &call->params[i];
  return NULL;
}

/* NOLINTEND(modernize-use-nullptr) */

static inline int64_t lastbit_element_count(const lastbit_tensor* tensor) {
  int64_t count = 1;
  for (int32_t i = 0; i < tensor->ndim; ++i) count *= tensor->shape[i];
  return count;
}

#ifdef __cplusplus
}
#endif

#endif
