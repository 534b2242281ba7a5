/* An MXFP4 quantiser and GEMM that know only what <lastbit/plugin.h> says of the formats.
 * FAULT in the environment makes them wrong:
 *   halves    the halves of each byte change places
 *   scale     the quantiser's scale is twice too large
 *   last      the quantiser leaves out each row's last byte */
#include <lastbit/plugin.h>
#include <math.h>
#include <stdlib.h>

static const double magnitudes[] = {0, 0.5, 1, 1.5, 2, 3, 4, 6};

static int has_fault(const char* name) {
  const char* fault = getenv("FAULT");
  return fault != NULL && strcmp(fault, name) == 0;
}

static int has_code(const lastbit_call* call, const char* name, int code, int bits) {
  const lastbit_tensor* tensor = lastbit_find_tensor(call, name);
  return tensor && tensor->ndim == 2 && tensor->dtype.code == code && tensor->dtype.bits == bits;
}

static void* at(const lastbit_tensor* tensor, int64_t row, int64_t column) {
  const int64_t elements = row * tensor->strides[0] + column * tensor->strides[1];
  return (char*)tensor->data + elements * tensor->dtype.bits / 8;
}

static int shift_of(int64_t column) { return (column + has_fault("halves")) % 2 * 4; }

static double scaled(const lastbit_tensor* codes, const lastbit_tensor* scales, int64_t row,
                     int64_t column) {
  const int code = *(uint8_t*)at(codes, row, column) >> shift_of(column) & 15;
  const int scale = *(uint8_t*)at(scales, row, column / 32);
  return (code & 8 ? -1 : 1) * magnitudes[code & 7] * (scale == 255 ? NAN : ldexp(1, scale - 127));
}

static int has_blocks_of_32(const lastbit_call* call, const char* name, const char* scale_name) {
  if (!has_code(call, name, LASTBIT_CODE_E2M1, 4) ||
      !has_code(call, scale_name, LASTBIT_CODE_E8M0, 8))
    return 0;
  const int64_t* shape = lastbit_find_tensor(call, name)->shape;
  const int64_t* blocks = lastbit_find_tensor(call, scale_name)->shape;
  return blocks[0] == shape[0] && blocks[1] == (shape[1] + 31) / 32;
}

static lastbit_status gemm(const lastbit_call* call, lastbit_message* message) {
  (void)message;
  if (call->input_count != 4 || !has_blocks_of_32(call, "a", "a_scale") ||
      !has_blocks_of_32(call, "b", "b_scale") || !has_code(call, "y", LASTBIT_CODE_FLOAT, 32))
    return LASTBIT_UNSUPPORTED;
  const lastbit_tensor *a = lastbit_find_tensor(call, "a"), *b = lastbit_find_tensor(call, "b");
  const lastbit_tensor* a_scale = lastbit_find_tensor(call, "a_scale");
  const lastbit_tensor* b_scale = lastbit_find_tensor(call, "b_scale");
  const int fault = has_fault("halves");
  for (int64_t m = 0; m < a->shape[0]; ++m)
    for (int64_t n = 0; n < b->shape[0]; ++n) {
      double sum = 0;
      /* A swap in both operands would cancel. */
      for (int64_t k = 0; k < a->shape[1]; ++k)
        sum += scaled(a, a_scale, m, k) * scaled(b, b_scale, n, k ^ fault);
      *(float*)at(lastbit_find_tensor(call, "y"), m, n) = (float)sum;
    }
  return LASTBIT_OK;
}

static int nearest_code(double value) {
  int code = 0;
  for (; code < 7; ++code) {
    const double tie = (magnitudes[code] + magnitudes[code + 1]) / 2;
    if (fabs(value) < tie || (fabs(value) == tie && code % 2 == 0)) break;
  }
  return code | (value < 0) << 3;
}

static lastbit_status quantize(const lastbit_call* call, lastbit_message* message) {
  (void)message;
  const lastbit_param* block = lastbit_find_param(call, "block");
  const char* rule = lastbit_find_param(call, "scale_rule")->text;
  if (call->input_count != 1 || !has_blocks_of_32(call, "y", "scale") || block->numbers[0] != 1 ||
      block->numbers[1] != 32 || (rule != NULL && strcmp(rule, "floor") != 0))
    return LASTBIT_UNSUPPORTED;
  const lastbit_tensor *x = lastbit_find_tensor(call, "x"), *y = lastbit_find_tensor(call, "y");
  const int64_t written = x->shape[1] - 2 * has_fault("last");
  for (int64_t m = 0; m < x->shape[0]; ++m)
    for (int64_t first = 0; first < x->shape[1]; first += 32) {
      float largest = 0x1p-125F;
      for (int64_t k = first; k < first + 32 && k < x->shape[1]; ++k)
        largest = fmaxf(largest, fminf(fabsf(*(float*)at(x, m, k)), 0x1p127F));
      const int exponent = ilogbf(largest) - 2 + has_fault("scale");
      *(uint8_t*)at(lastbit_find_tensor(call, "scale"), m, first / 32) = exponent + 127;
      for (int64_t k = first; k < first + 32 && k < written; k += 2)
        *(uint8_t*)at(y, m, k) =
            nearest_code(ldexp(*(float*)at(x, m, k), -exponent)) << shift_of(0) |
            nearest_code(ldexp(*(float*)at(x, m, k + 1), -exponent)) << shift_of(1);
    }
  return LASTBIT_OK;
}

const char* lastbit_kernel_limits(const lastbit_kernel* kernel) {
  return kernel->run == gemm ? "without=bias,rows" : "without=scale_ub";
}

const lastbit_plugin* lastbit_plugin_entry(void) {
  static const lastbit_kernel kernels[] = {
      {.op = "gemm", .run = gemm, .formats = "e2m1", .flags = LASTBIT_KERNEL_STRIDED},
      {.op = "quantize", .run = quantize, .formats = "f32", .flags = LASTBIT_KERNEL_STRIDED}};
  static const lastbit_plugin plugin = {
      .abi_version = LASTBIT_ABI_VERSION, .name = "mxfp4", .kernels = kernels, .kernel_count = 2};
  return &plugin;
}
