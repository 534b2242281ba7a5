# The manual's example is compiled as it stands there.
set(page ${PROJECT_SOURCE_DIR}/docs/formulas.md)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${page})
file(READ ${page} text)
string(REGEX MATCH "```cpp\n([^`]*)```" block "${text}")
file(CONFIGURE OUTPUT gated_norm.cpp CONTENT "${CMAKE_MATCH_1}" @ONLY)

lastbit_test(formula_test
  SOURCES added_formula_test.cpp attend_test.cpp formula_test.cpp row_sums_test.cpp rules_test.cpp
    ${CMAKE_CURRENT_BINARY_DIR}/gated_norm.cpp
  LIBRARIES lastbit_conformance)

# The formulas are slower than the tuned code that they stand in for, so these run on demand.
foreach(op attention fp8_gemm)
  add_test(NAME audit.formulas.${op} CONFIGURATIONS long
    COMMAND lastbit audit --op ${op} --formulas)
  set_tests_properties(audit.formulas.${op} PROPERTIES TIMEOUT 3600)
endforeach()
