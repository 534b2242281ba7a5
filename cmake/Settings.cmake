# Compiler settings and output folders that every target shares.
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_STANDARD_REQUIRED ON)
set(CMAKE_CXX_EXTENSIONS OFF)
set(CMAKE_POSITION_INDEPENDENT_CODE ON)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
if(NOT CMAKE_BUILD_TYPE)
  set(CMAKE_BUILD_TYPE Release CACHE STRING "Build type" FORCE)
endif()
set(CMAKE_CXX_FLAGS_RELEASE "-O2 -DNDEBUG")
# A build from nothing is fastest with precompiled headers, and a repeated one with ccache, which
# they defeat.
find_program(LASTBIT_CCACHE ccache)
if(LASTBIT_CCACHE AND NOT DEFINED ENV{CI})
  set(CMAKE_CXX_COMPILER_LAUNCHER ${LASTBIT_CCACHE})
  set(CMAKE_DISABLE_PRECOMPILE_HEADERS ON)
endif()
set(LASTBIT_COMMON_HEADERS ${PROJECT_SOURCE_DIR}/cmake/common_headers.hpp)

# The error analyses count every rounding, so the compiler may not fuse any.
set(host_options -Wall -Wextra -Wshadow -Wno-missing-field-initializers -ffp-contract=off)
if(LASTBIT_WERROR)
  list(APPEND host_options -Werror)
endif()
# GCC 12 reports overlaps and overruns inside std::string and std::vector that cannot happen.
if(CMAKE_CXX_COMPILER_ID STREQUAL "GNU" AND CMAKE_CXX_COMPILER_VERSION VERSION_LESS 13)
  list(APPEND host_options -Wno-restrict -Wno-array-bounds -Wno-stringop-overread)
endif()
if(LASTBIT_SANITIZE)
  list(APPEND host_options -g1 -fsanitize=address,undefined -fno-sanitize-recover=all)
  add_link_options(-fsanitize=address,undefined)
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C,CXX>:${host_options}>")
# For loops that choose between values. Nothing reads the floating-point flags, and no result changes.
set(LASTBIT_VECTORISE_CHOICES $<$<CONFIG:Release>:-O3> -fno-trapping-math -fno-math-errno)

set(LASTBIT_BACKEND_DIR ${PROJECT_BINARY_DIR}/backends)
