test_sources += files('accesses_test.cpp', 'counted_set_test.cpp')
