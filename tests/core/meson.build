test_sources += files('result_test.cpp')
