safecu_sources += files('modes.cpp', 'nvtx.cpp')
