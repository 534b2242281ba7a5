# A script that runs `command` for lastbit_add_conformance_tests. It is a skip only if no case ran,
# and every reason for that is a missing device or driver. Any other incomplete run fails.
execute_process(COMMAND ${command} RESULT_VARIABLE status OUTPUT_VARIABLE text ECHO_OUTPUT_VARIABLE)
set(verdict "\nverdict: incomplete \\(0 cases, 0 failed\\)\n")
set(absence "  back end [^\n]* cannot run here: [^\n]*\n")
# A plan is not met where its back end cannot run.
set(plan "  the plan [^\n]*, but it could not run: [^\n]*\n")
if(status EQUAL 3 AND text MATCHES "${verdict}(${absence})+(${plan})*report: " AND
   NOT text MATCHES "failed to start: ")
  message(STATUS "Skipped, since it cannot run here")
elseif(NOT status EQUAL 0)
  message(FATAL_ERROR "lastbit ended with status ${status}")
endif()
