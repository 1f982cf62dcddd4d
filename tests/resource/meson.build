test_sources += files('drop_test.cpp', 'handles_test.cpp', 'misuse_test.cpp', 'process_test.cpp')
