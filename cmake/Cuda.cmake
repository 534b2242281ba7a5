# Finds nvcc, and sets LASTBIT_HAVE_CUDA. CMake's CUDA language stays off: the same .cu files are
# also compiled as C++ and as HIP, and the build reads nvcc's resource remarks.
include_guard()

set(LASTBIT_CUDA_ARCHITECTURES sm_80 sm_89 sm_90a CACHE STRING
  "NVIDIA targets; the last is also kept as PTX, for newer chips")

# lastbit_compile_cuda(object source [REPORT backend] [OPTIONS ...]) compiles for every target.
# With REPORT it also writes compiled/<backend>-<target>.json beside the modules.
function(lastbit_compile_cuda object source)
  cmake_parse_arguments(arg "" "REPORT" "OPTIONS" ${ARGN})
  # The error analyses count every rounding, so the compiler may not fuse any.
  set(command ${LASTBIT_NVCC} -std=c++20 -O2 --fmad=false
    -Xcompiler=-fPIC,-fvisibility=hidden -Xptxas=-v)
  if(LASTBIT_WERROR)
    list(APPEND command --Werror=all-warnings)
  endif()
  foreach(target IN LISTS LASTBIT_CUDA_ARCHITECTURES)
    string(REPLACE sm_ compute_ virtual ${target})
    list(APPEND command -gencode=arch=${virtual},code=${target})
  endforeach()
  # Four modules hold every kernel for every target, and a bundle carries them all.
  list(APPEND command -Xfatbin=-compress-all)
  string(REGEX REPLACE "[af]$" "" virtual ${virtual})
  list(APPEND command -gencode=arch=${virtual},code=${virtual})
  lastbit_compile_for_gpu(${object} ${source} REPORT ${arg_REPORT}
    COMPILER "nvcc ${LASTBIT_CUDA_VERSION}" TARGETS ${LASTBIT_CUDA_ARCHITECTURES}
    COMMAND ${command} ${arg_OPTIONS})
endfunction()

set(LASTBIT_HAVE_CUDA OFF)
if(NOT LASTBIT_GPU)
  lastbit_gpu_target_missing("cuda: LASTBIT_GPU is off")
  return()
endif()
if(CMAKE_CUDA_COMPILER)
  find_program(LASTBIT_NVCC NAMES ${CMAKE_CUDA_COMPILER} NO_CACHE)
else()
  find_program(LASTBIT_NVCC nvcc HINTS ENV CUDA_PATH PATHS /usr/local/cuda PATH_SUFFIXES bin
    NO_CACHE)
endif()
if(NOT LASTBIT_NVCC)
  lastbit_gpu_target_missing("cuda: nvcc was not found")
  return()
endif()
# nvcc looks for its toolkit beside the name that it was called by.
file(REAL_PATH ${LASTBIT_NVCC} real_nvcc)
if(real_nvcc MATCHES "/nvcc$")
  set(LASTBIT_NVCC ${real_nvcc})
endif()
# An active conda environment names the host compiler itself.
if(NOT "$ENV{NVCC_PREPEND_FLAGS}" MATCHES "ccbin")
  list(APPEND LASTBIT_NVCC -ccbin ${CMAKE_CXX_COMPILER})
endif()
execute_process(COMMAND ${LASTBIT_NVCC} --version OUTPUT_VARIABLE nvcc_banner ERROR_QUIET)
string(REGEX MATCH ", V([0-9.]+)" nvcc_banner "${nvcc_banner}")
set(LASTBIT_CUDA_VERSION "${CMAKE_MATCH_1}")
if(NOT LASTBIT_CUDA_VERSION VERSION_GREATER_EQUAL 12.4)
  lastbit_gpu_target_missing("cuda: FP8 mma.sync needs nvcc 12.4, and ${real_nvcc} is older")
  return()
endif()

# nvcc may be a wrapper, so ask it where its toolkit is.
execute_process(COMMAND ${LASTBIT_NVCC} --dryrun -c absent.cu
  OUTPUT_QUIET ERROR_VARIABLE nvcc_plan)
string(REGEX MATCH "#\\$ TOP=([^\n]*)" nvcc_plan "${nvcc_plan}")
set(LASTBIT_CUDA_ROOTS ${CMAKE_MATCH_1} ${CMAKE_MATCH_1}/targets/${CMAKE_SYSTEM_PROCESSOR}-linux
  ${CMAKE_MATCH_1}/targets/sbsa-linux)
find_path(LASTBIT_CUDA_INCLUDE cuda_runtime_api.h
  HINTS ${LASTBIT_CUDA_ROOTS} PATH_SUFFIXES include NO_CACHE)
find_library(LASTBIT_CUDA_RUNTIME cudart_static
  HINTS ${LASTBIT_CUDA_ROOTS} PATH_SUFFIXES lib64 lib NO_CACHE)
if(NOT LASTBIT_CUDA_INCLUDE OR NOT LASTBIT_CUDA_RUNTIME)
  lastbit_gpu_target_missing("cuda: ${real_nvcc} comes without the static CUDA runtime")
  return()
endif()
set(LASTBIT_HAVE_CUDA ON)
foreach(target IN ITEMS sm_80 sm_89 sm_90a)
  if(NOT target IN_LIST LASTBIT_CUDA_ARCHITECTURES)
    lastbit_gpu_target_missing("${target}: it is not in LASTBIT_CUDA_ARCHITECTURES")
  endif()
endforeach()

add_library(lastbit_cuda_headers INTERFACE)
target_include_directories(lastbit_cuda_headers SYSTEM INTERFACE ${LASTBIT_CUDA_INCLUDE})
add_library(lastbit_cuda_library INTERFACE)
target_link_libraries(lastbit_cuda_library
  INTERFACE ${LASTBIT_CUDA_RUNTIME} Threads::Threads ${CMAKE_DL_LIBS} rt)
