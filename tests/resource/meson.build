test_sources += files('drop_test.cpp', 'handles_test.cpp', 'process_test.cpp')
