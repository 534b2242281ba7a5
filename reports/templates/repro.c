/* Runs one kernel of a lastbit plug-in on the case in case.h. See README.txt. */
#include <dlfcn.h>
#include <lastbit/plugin.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum { MAX_RANK = 32, GUARD = 4096 };

enum role { INPUT, OUTPUT, OPTIONAL_OUTPUT };

struct tensor {
  const char* name;
  enum role role;
  lastbit_dtype dtype;
  int32_t rank;
  int64_t shape[MAX_RANK];
  int64_t strides[MAX_RANK];
  int misalignment; /* in bytes */
  const uint64_t* bits;
  /* Of an input, in the call before a second call. Of an output, those beside which the watched
   * range applies, as a code's does beside its scale. May be NULL. */
  const uint64_t* other_bits;
};

/* One element, and the values that the contract accepts for it. */
struct watch {
  const char* output;
  int64_t flat;
  double expected, low, high;
  const double* values; /* of each pattern, for a format of at most 8 bits */
};

#include "case.h"

enum { TENSORS = sizeof tensors / sizeof *tensors };

/* A tensor between two guards, on the host before and after the run, and on the device. */
static struct slot {
  int64_t strides[MAX_RANK];
  size_t first, bytes;
  uint64_t filler;
  unsigned char *before, *after;
  void* device;
} slots[TENSORS];
static lastbit_argument arguments[TENSORS];
static const lastbit_runtime* runtime;
static lastbit_message message;
static int watch_refused, watch_moved;

static void require(int holds, int exit_status, const char* what) {
  if (holds) return;
  fprintf(stderr, "%s %s\n", what, message.text);
  exit(exit_status);
}

static const lastbit_plugin* load(const char* file) {
  void* library = dlopen(file, RTLD_NOW);
  require(library != NULL, 2, library != NULL ? "" : dlerror());
  const lastbit_plugin* (*entry)(void) = NULL;
  *(void**)&entry = dlsym(library, "lastbit_plugin_entry");
  require(entry != NULL, 2, "that is no lastbit plug-in");
  lastbit_environment environment = {0};
  require(!entry()->open || entry()->open(&environment, &message) == LASTBIT_OK, 2, "open:");
  return entry();
}

static const lastbit_kernel* find_kernel(const lastbit_plugin* plugin) {
  char word[32], formats[256];
  snprintf(word, sizeof word, " %s ", format);
  const lastbit_kernel* found = NULL;
  for (int32_t i = 0, namesakes = 0; i < plugin->kernel_count; ++i) {
    const lastbit_kernel* kernel = &plugin->kernels[i];
    const char* name = kernel->name ? kernel->name : "";
    if (strcmp(kernel->op, op) || strncmp(name, kernel_name, strlen(name))) continue;
    /* NAME#2 is the second kernel that has that name. */
    const char* ending = kernel_name + strlen(name);
    if (*ending == '#' && ++namesakes == strtol(ending + 1, NULL, 10)) found = kernel;
    if (*ending) continue;
    snprintf(formats, sizeof formats, " %s ", kernel->formats ? kernel->formats : format);
    if (strstr(formats, word)) return kernel;
    if (found == NULL) found = kernel;
  }
  require(found != NULL, 2, "the module does not have this kernel");
  return found;
}

static void* allocate(size_t bytes) {
  void* memory = NULL;
  if (!runtime) memory = aligned_alloc(256, bytes / 256 * 256 + 256);
  require(runtime ? runtime->allocate(bytes, &memory, &message) == LASTBIT_OK : memory != NULL, 2,
          "allocate:");
  return memory;
}

static void copy(void* to, const void* from, size_t bytes, int upload) {
  if (!runtime) memcpy(to, from, bytes);
  require(!runtime || (upload ? runtime->upload : runtime->download)(to, from, bytes, &message) ==
                          LASTBIT_OK,
          1, "copy:");
}

/* In bits, since two FP4 elements share a byte. */
static size_t place_of(int t, int64_t flat) {
  int64_t offset = 0;
  for (int axis = tensors[t].rank - 1; axis >= 0; flat /= tensors[t].shape[axis--])
    offset += flat % tensors[t].shape[axis] * slots[t].strides[axis];
  return 8 * slots[t].first + offset * tensors[t].dtype.bits;
}

static uint64_t mask_of(int t) { return UINT64_MAX >> (64 - tensors[t].dtype.bits); }

/* Both reach up to 8 bytes on, which the guard has room for. */
static uint64_t get(const unsigned char* image, int t, int64_t flat) {
  uint64_t word;
  memcpy(&word, image + place_of(t, flat) / 8, sizeof word);
  return word >> place_of(t, flat) % 8 & mask_of(t);
}

static void put(unsigned char* image, int t, int64_t flat, uint64_t bits) {
  uint64_t word;
  memcpy(&word, image + place_of(t, flat) / 8, sizeof word);
  word ^= (get(image, t, flat) ^ bits) << place_of(t, flat) % 8;
  memcpy(image + place_of(t, flat) / 8, &word, sizeof word);
}

/* A narrow output has no pattern to spare for "unwritten", so every other run starts from zeros. */
static void fill(int t, int run) {
  const struct tensor* tensor = &tensors[t];
  const uint64_t* bits = run < 0 ? tensor->other_bits : tensor->bits;
  const uint64_t blank = tensor->dtype.bits <= 8 && run % 2 ? 0 : slots[t].filler;
  for (int64_t i = 0; i < lastbit_element_count(&arguments[t].tensor); ++i)
    put(slots[t].before, t, i, tensor->role == INPUT ? bits[i] : blank);
}

static void lay_out(int t, int strided, int32_t device_type) {
  const struct tensor* tensor = &tensors[t];
  struct slot* slot = &slots[t];
  int64_t span = 1, step = 1;
  for (int axis = tensor->rank - 1; axis >= 0; --axis) {
    slot->strides[axis] = strided ? tensor->strides[axis] : step;
    if (tensor->shape[axis] > 0) span += (tensor->shape[axis] - 1) * slot->strides[axis];
    step = span < 2 && tensor->dtype.bits < 8 ? 2 : span;
  }
  slot->first = GUARD + (strided ? tensor->misalignment : 0);
  slot->bytes = slot->first + (span * tensor->dtype.bits + 7) / 8 + GUARD;
  slot->before = malloc(slot->bytes);
  slot->after = malloc(slot->bytes);
  require(slot->before && slot->after, 2, "out of memory");
  slot->device = allocate(slot->bytes);
  arguments[t] = (lastbit_argument){tensor->name,
                                    {(char*)slot->device + slot->first,
                                     {device_type, 0},
                                     tensor->rank,
                                     tensor->dtype,
                                     tensor->shape,
                                     slot->strides,
                                     0}};
  const int fnuz =
      tensor->dtype.code == LASTBIT_CODE_E4M3FNUZ || tensor->dtype.code == LASTBIT_CODE_E5M2FNUZ;
  slot->filler = fnuz ? 0x80 : mask_of(t);
  memset(slot->before, fnuz ? 0x80 : 0xFF, slot->bytes); /* NaNs */
}

static double decode(uint64_t bits, lastbit_dtype dtype) {
  if (watch.values) return watch.values[bits];
  const int fraction_bits = dtype.bits == 64                    ? 52
                            : dtype.bits == 32                  ? 23
                            : dtype.code == LASTBIT_CODE_BFLOAT ? 7
                                                                : 10;
  const int top = (1 << (dtype.bits - 1 - fraction_bits)) - 1;
  const int exponent = (int)(bits >> fraction_bits) & top;
  const double fraction = ldexp((double)(bits & ((1ull << fraction_bits) - 1)), -fraction_bits);
  const double value = exponent == top ? (fraction == 0 ? INFINITY : NAN)
                       : exponent == 0 ? ldexp(fraction, 1 - top / 2)
                                       : ldexp(1 + fraction, exponent - top / 2);
  return bits >> (dtype.bits - 1) ? -value : value;
}

/* Returns the number of faults that one tensor shows after a run, besides the watched element. */
static int inspect(int t, int run) {
  const struct tensor* tensor = &tensors[t];
  struct slot* slot = &slots[t];
  unsigned char* image = malloc(slot->bytes);
  require(image != NULL, 2, "out of memory");
  copy(image, slot->device, slot->bytes, 0);
  int faults = run > 0 && memcmp(image, slot->after, slot->bytes) != 0;
  if (faults) printf("%s changed between two runs, or is not all written\n", tensor->name);
  memcpy(slot->after, image, slot->bytes);
  for (int64_t i = 0; tensor->role != INPUT && i < lastbit_element_count(&arguments[t].tensor);
       ++i) {
    const uint64_t bits = get(image, t, i);
    put(image, t, i, get(slot->before, t, i));
    watch_moved |= tensor->other_bits && bits != tensor->other_bits[i];
    if (i != watch.flat || strcmp(tensor->name, watch.output)) continue;
    const double got = decode(bits, tensor->dtype);
    const int unwritten = tensor->dtype.bits > 8 && bits == slot->filler;
    watch_refused |=
        isnan(watch.low) ? !isnan(got) || unwritten : !(got >= watch.low && got <= watch.high);
    printf("%s[%lld]: got %.17g (%#llx), expected %.17g; accepted: %.17g to %.17g\n", tensor->name,
           (long long)i, got, (unsigned long long)bits, watch.expected, watch.low, watch.high);
  }
  if (memcmp(image, slot->before, slot->bytes) != 0) {
    printf("the kernel wrote %s %s\n", tensor->role != INPUT ? "outside" : "in or around its input",
           tensor->name);
    ++faults;
  }
  free(image);
  return faults;
}

static void report_nan(const lastbit_call* call, const char* place) {
  (void)call;
  printf("a NaN was made at %s\n", place ? place : "an unknown place");
}

int main(int argc, char** argv) {
  require(argc == 2 || argc == 3, 2, "usage: repro ./MODULE.so [./MODULE_WITH_A_RUNTIME.so]");
  if (argc == 3) runtime = load(argv[2])->runtime;
  const lastbit_plugin* plugin = load(argv[1]);
  if (plugin->runtime) runtime = plugin->runtime;
  const int32_t device_type = plugin->device_type ? plugin->device_type : LASTBIT_DEVICE_CPU;
  require(runtime || device_type == LASTBIT_DEVICE_CPU, 2, "give a module with a runtime too");
  const lastbit_kernel* kernel = find_kernel(plugin);

  lastbit_call call = {.op = op,
                       .inputs = arguments,
                       .params = params,
                       .param_count = sizeof params / sizeof *params - 1,
                       .kernel_data = kernel->data,
                       .report_nan = report_nan};
  int count = TENSORS;
  while (tensors[count - 1].role == OPTIONAL_OUTPUT && !(kernel->flags & LASTBIT_KERNEL_WRITES_LSE))
    --count;
  for (int t = 0; t < count; ++t) {
    lay_out(t, (kernel->flags & LASTBIT_KERNEL_STRIDED) != 0, device_type);
    ++*(tensors[t].role != INPUT ? &call.output_count : &call.input_count);
  }
  call.outputs = arguments + call.input_count;
  require(!kernel->supports || kernel->supports(&call, &message) == LASTBIT_OK, 2, "declined:");
  call.workspace_bytes = kernel->workspace_bytes ? kernel->workspace_bytes(&call) : 0;
  if (call.workspace_bytes > 0) call.workspace = allocate(call.workspace_bytes);
  require(!runtime || runtime->create_stream(&call.stream, &message) == LASTBIT_OK, 2, "stream:");

  int faults = 0;
  /* Run -1 is the call with other data that comes before a second call. */
  for (int run = -second_call; run < repeats && faults == 0 && !watch_refused; ++run) {
    for (int t = 0; t < count; ++t) fill(t, run);
    call.seed = seed + run;
    for (int t = 0; t < count; ++t) copy(slots[t].device, slots[t].before, slots[t].bytes, 1);
    const lastbit_status status = kernel->run(&call, &message);
    require(status != LASTBIT_UNSUPPORTED && status != LASTBIT_UNAVAILABLE, 2, "declined:");
    require(status == LASTBIT_OK, 1, "the kernel failed:");
    require(!runtime || runtime->synchronize(call.stream, &message) == LASTBIT_OK, 1,
            "synchronize:");
    for (int t = 0; run >= 0 && t < count; ++t) faults += inspect(t, run);
  }
  if (faults == 0 && watch_refused && watch_moved) {
    printf(
        "%s is judged given the other outputs, which have changed; rerun the case with lastbit\n",
        watch.output);
    return 3;
  }
  faults += watch_refused;
  if (faults == 0 && (!strcmp(fault, "bias") || !strcmp(fault, "intermediate_nan"))) {
    printf("this program cannot see %s; rerun the case with lastbit\n", fault);
    return 3;
  }
  puts(faults            ? "the fault shows"
       : watch.flat >= 0 ? "the fault does not show"
                         : "no crash, stray write or change between runs; nothing else is tested");
  return faults != 0;
}
