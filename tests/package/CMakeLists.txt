process_test(package Headers)
process_test(package Examples)
kinema_gpu_test(NAME package.own_kernel.cuda COMMAND snake cuda)

# `./run package-test` runs these. They build Kinema again, unless ccache has it.
foreach(class Archive Fetched Wheel)
  process_test(package ${class} full package)
  set_tests_properties(package.${class} PROPERTIES RUN_SERIAL ON TIMEOUT 7200)
endforeach()
