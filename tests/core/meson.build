test_sources += files('chunks_test.cpp', 'inline_vector_test.cpp', 'result_test.cpp')
