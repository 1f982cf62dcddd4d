test_sources += files('buffer_test.cpp', 'pool_reuse_test.cpp', 'pool_test.cpp')
