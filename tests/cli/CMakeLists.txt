foreach(class Files Comparison Doctor)
  process_test(cli ${class})
endforeach()
kinema_gpu_test(NAME cli.self_check.cuda COMMAND kinema doctor --device cuda --seconds 1000)

add_test(NAME docs.configuration_keys COMMAND Python3::Interpreter -B ${PROJECT_SOURCE_DIR}/tools/configuration_keys.py
                                              $<TARGET_FILE_DIR:kinema> --check)
