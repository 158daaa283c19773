if(NOT TARGET kinema_python)
  return()
endif()
get_target_property(python kinema_python KINEMA_INTERPRETER)
get_target_property(peer_python kinema_python KINEMA_PEER_INTERPRETER)
set(environment PYTHONPATH=${PROJECT_BINARY_DIR}/python:tests/python:tests/trainers:examples KINEMA_BUILD=${PROJECT_BINARY_DIR})

# python_test(NAME LABELS INTERPRETER ARGUMENT...)
function(python_test name labels interpreter)
  add_test(NAME python.${name} COMMAND ${interpreter} -B ${ARGN} WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
  set_tests_properties(python.${name} PROPERTIES ENVIRONMENT "${environment}" LABELS "${labels}")
endfunction()

foreach(name tensor ops composed one_pass training habits package models recipe data)
  python_test(${name} "" ${python} tests/python/${name}_test.py)
endforeach()
python_test(fit "" ${python} examples/fit.py)
kinema_gpu_test(NAME python.cuda COMMAND ${python} -B tests/python/cuda_test.py ENVIRONMENT ${environment})
kinema_gpu_test(NAME python.composed_cuda COMMAND ${python} -B tests/python/composed_test.py
                ENVIRONMENT ${environment} KINEMA_TEST_DEVICE=cuda)
kinema_gpu_test(NAME python.recipe_cuda GPU a100 COMMAND ${python} -B tests/python/recipe_test.py
                ENVIRONMENT ${environment} KINEMA_TEST_DEVICE=cuda KINEMA_SIM_DEVICES=2)
kinema_gpu_test(NAME python.second_gpu GPU a100 COMMAND ${python} -B tests/python/second_gpu_test.py
                ENVIRONMENT ${environment} KINEMA_SIM_DEVICES=2 KINEMA_SIM_SPARE_CONTEXTS=1 KINEMA_ALLOCATOR=caching)

# These need PyTorch, which `tools/set-up conformance` installs. GPT-2 is downloaded.
python_test(torch full ${peer_python} tests/python/torch_test.py)
python_test(port full ${peer_python} tests/python/port_test.py)
python_test(lerobot full ${peer_python} tests/python/recipe_test.py -k lerobot)
python_test(gpt2 full ${peer_python} tests/python/gpt2_test.py)
python_test(conformance full ${peer_python} -m conformance)
