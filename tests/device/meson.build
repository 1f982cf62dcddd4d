test_sources += files('device_test.cpp', 'stream_test.cpp')
