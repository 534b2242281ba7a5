lastbit_test(release_test
  SOURCES release_test.cpp formats_test.cpp ../shrink/shrink_test.cpp ../fuzz/readers.cpp
  LIBRARIES lastbit_conformance)

add_library(lastbit-unreliable MODULE unreliable_plugin.c)
target_link_libraries(lastbit-unreliable PRIVATE lastbit::plugin m)
set_target_properties(lastbit-unreliable PROPERTIES PREFIX "")

# These run the programs as a user does. One that lacks Chromium or a Python package skips.
find_program(LASTBIT_TEST_PYTHON python3 HINTS /usr/bin)
function(lastbit_program_tests script)
  foreach(suite ${ARGN})
    add_test(NAME Programs.${suite}
      COMMAND ${LASTBIT_TEST_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${script} ${suite})
    set_tests_properties(Programs.${suite} PROPERTIES SKIP_RETURN_CODE 77 LABELS unit ENVIRONMENT
      "BUILD=${PROJECT_BINARY_DIR};PLUGIN=$<TARGET_FILE:lastbit-unreliable>;CC=${CMAKE_C_COMPILER}")
  endforeach()
endfunction()
lastbit_program_tests(programs_test.py Faults Commands Export Schema Browser)
lastbit_program_tests(record_test.py Evidence Ownership Record Folders)
