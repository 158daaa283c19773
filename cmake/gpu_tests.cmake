# Tests that need a GPU, real or simulated. See tests/simulator/README.md.
set(KINEMA_SIM_REPORTS ${PROJECT_BINARY_DIR}/simulator-reports)

if(KINEMA_HAS_CUDA)
  add_test(NAME gpu_reports_reset COMMAND sh -c [[rm -rf "$0" && mkdir "$0"]] ${KINEMA_SIM_REPORTS})
  set_tests_properties(gpu_reports_reset PROPERTIES FIXTURES_SETUP gpu_reports)
endif()

# kinema_gpu_test(NAME n COMMAND ... [GPU profile] [ENVIRONMENT VAR=value...] [LABELS ...])
# Test n runs the command on a real GPU if there is one, and otherwise on a simulated A100. Tests n_rtx and n_h100 run it
# on the other simulated GPUs, and are labelled `full`. With GPU there is only test n, on that simulated GPU. Without
# CUDA there are no such tests.
function(kinema_gpu_test)
  cmake_parse_arguments(PARSE_ARGV 0 arg "" "NAME;GPU" "COMMAND;ENVIRONMENT;LABELS")
  if(NOT KINEMA_HAS_CUDA)
    return()
  endif()
  list(POP_FRONT arg_COMMAND program)
  if(TARGET ${program})
    set(program $<TARGET_FILE:${program}>)
  endif()
  set(other_gpus rtx h100)
  if(arg_GPU)
    set(other_gpus)
    list(APPEND arg_ENVIRONMENT KINEMA_SIM_GPU=${arg_GPU})
  endif()
  list(TRANSFORM other_gpus PREPEND ${arg_NAME}_ OUTPUT_VARIABLE twins)
  foreach(name ${arg_NAME} ${twins})
    add_test(NAME ${name} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR}
             COMMAND ${PROJECT_SOURCE_DIR}/tests/simulator/on-gpu $<TARGET_FILE:kinema_sim> ${program} ${arg_COMMAND})
    set_property(TEST ${name} PROPERTY LABELS gpu ${arg_LABELS})
    set_property(TEST ${name} PROPERTY ENVIRONMENT ${arg_ENVIRONMENT})
  endforeach()
  foreach(gpu ${other_gpus})
    set_property(TEST ${arg_NAME}_${gpu} APPEND PROPERTY ENVIRONMENT KINEMA_SIM_GPU=${gpu})
    set_property(TEST ${arg_NAME}_${gpu} APPEND PROPERTY LABELS full)
  endforeach()
  # The check for kernels that were never launched runs this test first, and must not drag in the slow ones.
  if(NOT "full" IN_LIST arg_LABELS)
    set_property(TEST ${arg_NAME} APPEND PROPERTY ENVIRONMENT KINEMA_SIM_REPORT=${KINEMA_SIM_REPORTS}/${arg_NAME}-%p.json)
    set_tests_properties(${arg_NAME} PROPERTIES FIXTURES_REQUIRED gpu_reports FIXTURES_SETUP gpu_reports_written)
  endif()
endfunction()
