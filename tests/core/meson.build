test_sources += files('inline_vector_test.cpp', 'result_test.cpp')
