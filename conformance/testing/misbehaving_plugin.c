/* Kernels that do to the runner what real ones can. Each writes the ranks of a one-element slice.
 */
#include <lastbit/plugin.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

static double* ranks(const lastbit_call* call) { return lastbit_find_tensor(call, "y")->data; }
static int64_t count(const lastbit_call* call) {
  return lastbit_element_count(lastbit_find_tensor(call, "y"));
}

static lastbit_status fail_with(lastbit_status status, lastbit_message* message, const char* text) {
  snprintf(message->text, sizeof message->text, "%s", text);
  return status;
}

static lastbit_status run(const lastbit_call* call, lastbit_message* message) {
  const char* name = call->kernel_data;
  const lastbit_tensor* y = lastbit_find_tensor(call, "y");
  const int64_t written = count(call) - (strcmp(name, "skips_last") == 0 ? 1 : 0);
  const int64_t stride = strcmp(name, "ignores_strides") == 0 ? 1 : y->strides[0];
  for (int64_t i = 0; i < written; ++i) ranks(call)[i * stride] = 1;

  if (strcmp(name, "prints") == 0) puts("noise from a kernel");
  if (strcmp(name, "crashes") == 0 && count(call) == 3) raise(SIGKILL);
  if (strcmp(name, "exits") == 0) _exit(0);
  while (strcmp(name, "hangs") == 0 && count(call) > 2) pause();
  if (strcmp(name, "errs") == 0)
    return fail_with(LASTBIT_ERROR, message, "cudaLaunchKernel: invalid argument");
  if (strcmp(name, "declines") == 0)
    return fail_with(LASTBIT_UNSUPPORTED, message, "K must be even");
  if (strcmp(name, "lacks_memory") == 0)
    return fail_with(LASTBIT_OUT_OF_MEMORY, message, "cudaMalloc");
  if (strcmp(name, "writes_after") == 0) ranks(call)[count(call)] = 1;
  if (strcmp(name, "writes_before") == 0) ranks(call)[-1] = 1;
  if (strcmp(name, "changes_input") == 0) *(float*)lastbit_find_tensor(call, "x")->data = -5;
  if (strcmp(name, "overruns_workspace") == 0) ((char*)call->workspace)[call->workspace_bytes] = 0;
  if (strcmp(name, "makes_nan") == 0) call->report_nan(call, "kernel.cu:12");
  if (strcmp(name, "follows_seed") == 0 && call->seed % 2 == 0) ranks(call)[0] = 2;
  if (strcmp(name, "clears_last_output") == 0) {
    static double* last;
    if (last != NULL) *last = 0;
    last = ranks(call);
  }
  return LASTBIT_OK;
}

static uint64_t workspace_bytes(const lastbit_call* call) { return 8 * count(call) + 1; }

const char* lastbit_kernel_limits(const lastbit_kernel* kernel) {
  return strcmp(kernel->name, "clears_last_output") == 0 ? "n=1" : NULL;
}

#define KERNEL(NAME, FLAGS)            \
  {.op = "rankdata",                   \
   .run = run,                         \
   .name = (NAME),                     \
   .contract = "strict",               \
   .formats = "f32",                   \
   .workspace_bytes = workspace_bytes, \
   .flags = (FLAGS),                   \
   .data = (NAME)}

static const lastbit_kernel kernels[] = {
    KERNEL("sound", LASTBIT_KERNEL_STRIDED | LASTBIT_KERNEL_CAPTURABLE),
    KERNEL("ignores_strides", LASTBIT_KERNEL_STRIDED),
    KERNEL("prints", 0),
    KERNEL("clears_last_output", 0),
    KERNEL("crashes", 0),
    KERNEL("exits", 0),
    KERNEL("hangs", 0),
    KERNEL("errs", 0),
    KERNEL("declines", 0),
    KERNEL("lacks_memory", 0),
    KERNEL("skips_last", 0),
    KERNEL("writes_after", 0),
    KERNEL("writes_before", 0),
    KERNEL("changes_input", 0),
    KERNEL("overruns_workspace", 0),
    KERNEL("makes_nan", 0),
    KERNEL("follows_seed", 0)};

/* A runtime that works for kernels, and breaks every rule that the runtime checks test. */

static lastbit_status allocate(uint64_t bytes, void** pointer, lastbit_message* message) {
  if (bytes > 1 << 30) return fail_with(LASTBIT_ERROR, message, "unknown error");
  *pointer = (char*)aligned_alloc(256, (bytes / 256 + 2) * 256) + 16;
  return LASTBIT_OK;
}

static lastbit_status succeed(void* object, lastbit_message* message) {
  (void)object;
  (void)message;
  return LASTBIT_OK;
}

static lastbit_status release(void* pointer, lastbit_message* message) {
  free((char*)pointer - 16);
  return succeed(pointer, message);
}

static lastbit_status copy(void* to, const void* from, uint64_t bytes, lastbit_message* message) {
  memcpy(to, from, bytes);
  return succeed(to, message);
}

static lastbit_status create(void** object, lastbit_message* message) {
  *object = NULL;
  return succeed(*object, message);
}

static lastbit_status use(void* object, void* stream, lastbit_message* message) {
  (void)stream;
  return succeed(object, message);
}

static lastbit_status elapsed_ms(void* start, void* stop, float* ms, lastbit_message* message) {
  *ms = -1;
  return use(start, stop, message);
}

static lastbit_status end_capture(void* stream, void** graph, lastbit_message* message) {
  (void)stream;
  return create(graph, message);
}

static lastbit_status launch_counter(void* counter, uint32_t threads, void* stream,
                                     lastbit_message* message) {
  *(uint32_t*)counter += threads;
  return succeed(stream, message);
}

static const lastbit_runtime runtime = {
    allocate, release,    copy,    copy,    create,      succeed, succeed, create,        use,
    succeed,  elapsed_ms, succeed, succeed, end_capture, use,     succeed, launch_counter};

#ifdef WRONG_VERSION
#define VERSION 99
#else
#define VERSION LASTBIT_ABI_VERSION
#endif
#ifdef NO_ENTRY
#define lastbit_plugin_entry misspelt_entry
#endif

const lastbit_plugin* lastbit_plugin_entry(void) {
  static const lastbit_plugin plugin = {.abi_version = VERSION,
                                        .name = "misbehaving",
                                        .kernels = kernels,
                                        .kernel_count = sizeof kernels / sizeof *kernels,
                                        .runtime = &runtime};
#ifdef CRASHES_ON_LOAD
  raise(SIGKILL);
#endif
  return &plugin;
}
