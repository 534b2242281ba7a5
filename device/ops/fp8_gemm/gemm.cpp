#include "device/ops/fp8_gemm/gemm.hpp"

#include "device/ops/kernels.hpp"
#include "device/ops/unit_variant.hpp"
#include "device/runtime/call.hpp"

namespace lastbit::device {
namespace {

Gemm gemm_of(const lastbit_call& call) {
  require_fp8(call, "a");
  require_fp8(call, "b");
  require_wide_float(call, "y");
  const lastbit_tensor& a = tensor(call, "a");
  const lastbit_tensor& y = tensor(call, "y");
  const bool grouped = lastbit_find_tensor(&call, "rows") != nullptr;
  return {.a = view<3>(call, "a"),
          .b = view<3>(call, "b"),
          .y = view<3>(call, "y"),
          .a_scale = view<2>(call, "a_scale"),
          .b_scale = view<2>(call, "b_scale"),
          .bias = view<2>(call, "bias"),
          .rows = view<1>(call, "rows"),
          .batch = y.ndim == 3 ? y.shape[0] : 1,
          .m = y.shape[y.ndim - 2],
          .n = y.shape[y.ndim - 1],
          .k = a.shape[a.ndim - 1],
          .zero_padding = grouped && number(call, "zero_padding") != 0};
}

template <class Tiles>
void launch_gemm(const Kernel<Tiles>& kernel, const lastbit_call& call, const Gemm& gemm) {
  const Tiles job{gemm};
  launch(kernel, call, job.blocks(), job);
}

void run_tiled(const lastbit_call* call) { launch_gemm(gemm_tiled, *call, gemm_of(*call)); }

Gemm matrix_gemm_of(const lastbit_call& call) {
  const UnitVariant& variant = present_variant(call);
  Gemm gemm = gemm_of(call);
  const bool fnuz = variant.unit == MatrixUnit::mi300;
  if (is_fnuz(gemm.a.format) != fnuz || is_fnuz(gemm.b.format) != fnuz)
    decline(fnuz ? "MFMA reads only e4m3fnuz and e5m2fnuz" : "mma.sync reads only e4m3 and e5m2");
  gemm.a_in_chunks = lies_in_chunks(call, "a");
  gemm.b_in_chunks = lies_in_chunks(call, "b");
  gemm.promotes = variant.promotion_interval > 0;
  return gemm;
}

void check_matrix(const lastbit_call* call) { matrix_gemm_of(*call); }

// Both sizes of tile give the same bits. A thin product needs many blocks to keep memory busy.
void run_matrix(const lastbit_call* call) {
  const Gemm gemm = matrix_gemm_of(*call);
  if (smaller(gemm.m, gemm.n) > LargeTiles::tile / 2) {
    launch_gemm(gemm_on_matrix_unit, *call, gemm);
  } else {
    launch_gemm(thin_gemm_on_matrix_unit, *call, gemm);
  }
}

}  // namespace

lastbit_kernel matrix_gemm_kernel(const char* op, MatrixUnit unit, bool promoted) {
  lastbit_kernel kernel = strict_kernel(
      op, abi<run_matrix>, nullptr, unit == MatrixUnit::mi300 ? "e4m3fnuz e5m2fnuz" : "e4m3 e5m2",
      promoted ? "On the matrix unit, with its sum promoted to f32 every 128 products"
               : "On the matrix unit, which carries the whole sum");
  kernel.supports = abi<check_matrix>;
  return on_matrix_unit(kernel, unit, promoted ? "promoted" : "fast",
                        promoted ? Gemm::promoted_terms : 0);
}

lastbit_kernel tiled_gemm_kernel(const char* op) {
  return strict_kernel(op, abi<run_tiled>, "tiled", "e4m3 e5m2 e4m3fnuz e5m2fnuz",
                       "64 x 64 tiles through shared memory, summed in f32 without a matrix unit");
}

}  // namespace lastbit::device
