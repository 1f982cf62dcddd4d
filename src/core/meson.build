safecu_sources += files('chunks.cpp', 'status.cpp')
