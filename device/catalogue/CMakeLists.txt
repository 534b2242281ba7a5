add_library(lastbit_catalogue_objects OBJECT
  module.cpp call.cpp numbers.cpp ordering.cpp
  attention/attention.cpp attention/kernels.cpp attention/visibility.cpp
  beta/beta.cpp beta/kernels.cpp
  blind/activations.cpp blind/attention.cpp blind/attention_backward.cpp blind/attention_merge.cpp
  blind/beta.cpp blind/cumsum.cpp blind/embeddings.cpp blind/gemm.cpp blind/jagged.cpp
  blind/kernels.cpp blind/norms.cpp blind/quantize.cpp blind/rope.cpp blind/scaled_gemm.cpp
  blind/served_attention.cpp blind/softmax.cpp blind/sorting.cpp blind/tensor.cpp
  gemm/gemm.cpp gemm/kernels.cpp gemm/multiply.cpp
  quantile/kernels.cpp quantile/quantile.cpp
  rankdata/kernels.cpp rankdata/rankdata.cpp)
target_link_libraries(lastbit_catalogue_objects PUBLIC lastbit_matrix_unit lastbit::plugin)
set_target_properties(lastbit_catalogue_objects PROPERTIES CXX_VISIBILITY_PRESET hidden)

# The kernels that `lastbit audit` runs. The module has a folder of its own, so that `qualify`
# never takes it for a back end.
add_library(lastbit-catalogue MODULE)
target_link_libraries(lastbit-catalogue PRIVATE lastbit_catalogue_objects)
set_target_properties(lastbit-catalogue PROPERTIES
  PREFIX ""
  LIBRARY_OUTPUT_DIRECTORY ${LASTBIT_BACKEND_DIR}/audit)

lastbit_test(catalogue_test SOURCES catalogue_test.cpp LIBRARIES lastbit_catalogue_objects)
