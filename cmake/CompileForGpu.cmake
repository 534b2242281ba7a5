# A script that runs `command`. Given a `backend`, it turns the compiler's resource remarks into
# <folder>/<backend>-<target>.json for each of `targets`.
cmake_minimum_required(VERSION 3.25)

execute_process(COMMAND ${command} RESULT_VARIABLE failed ERROR_VARIABLE remarks)
if(failed)
  message(NOTICE "${remarks}")
  message(FATAL_ERROR "${compiler} failed")
endif()
if(NOT backend)
  return()
endif()

# Where a chip lacks the instruction, these kernels are one trap (device/runtime/matrix.hpp).
function(is_placeholder result kernel target)
  if((kernel MATCHES "on_matrix_unit$" AND NOT target MATCHES "^(sm_|gfx94)") OR
     (kernel MATCHES "fp8_gemm_on_matrix_unit$" AND target MATCHES "^sm_8[0-8]"))
    set(${result} ON PARENT_SCOPE)
  else()
    set(${result} OFF PARENT_SCOPE)
  endif()
endfunction()

macro(record_kernel)
  is_placeholder(placeholder ${kernel} ${target})
  if(NOT placeholder)
    list(APPEND kernels_${target} "    {\"name\": \"${kernel}\", \"registers\": ${registers}, \
\"shared_bytes\": ${shared}, \"spill_bytes\": ${spills}}")
  endif()
endmacro()

string(REGEX REPLACE "[][;]" " " remarks "${remarks}")
string(REPLACE "\n" ";" lines "${remarks}")
foreach(line IN LISTS lines)
  # ptxas. Spills are the bytes that a thread stores.
  if(line MATCHES "Compiling entry function '(lastbit_)?([^']+)' for '([^']+)'")
    set(kernel ${CMAKE_MATCH_2})
    set(target ${CMAKE_MATCH_3})
    set(spills 0)
  elseif(line MATCHES "([0-9]+) bytes spill stores")
    math(EXPR spills "${spills} + ${CMAKE_MATCH_1}")
  elseif(line MATCHES "Used ([0-9]+) registers")
    set(registers ${CMAKE_MATCH_1})
    set(shared 0)
    if(line MATCHES "([0-9]+) bytes smem")
      set(shared ${CMAKE_MATCH_1})
    endif()
    record_kernel()
  # clang. Registers are a thread's vector and accumulator registers, and spills are of those.
  elseif(line MATCHES "warning: lastbit target ([a-z0-9]+)")
    set(target ${CMAKE_MATCH_1})
  elseif(line MATCHES "remark: Function Name: (lastbit_)?([^ ]+)")
    set(kernel ${CMAKE_MATCH_2})
    set(registers 0)
  elseif(line MATCHES "remark: +[VA]GPRs: ([0-9]+)")
    math(EXPR registers "${registers} + ${CMAKE_MATCH_1}")
  elseif(line MATCHES "remark: +VGPRs Spill: ([0-9]+)")
    math(EXPR spills "4 * ${CMAKE_MATCH_1}")
  elseif(line MATCHES "remark: +LDS Size[^:]*: ([0-9]+)")
    set(shared ${CMAKE_MATCH_1})
    record_kernel()
  elseif(line MATCHES "warning[: ]" AND NOT line MATCHES "warnings? generated")
    message(NOTICE "${line}")
  endif()
endforeach()

foreach(target IN LISTS targets)
  if(NOT kernels_${target})
    message(FATAL_ERROR "${compiler} gave no resource remarks for ${target}")
  endif()
  list(SORT kernels_${target})
  list(JOIN kernels_${target} ",\n" kernels)
  file(WRITE ${folder}/${backend}-${target}.json "{
  \"format\": 1,
  \"backend\": \"${backend}\",
  \"architecture\": \"${target}\",
  \"compiler\": \"${compiler}\",
  \"kernels\": [
${kernels}
  ]
}
")
endforeach()
