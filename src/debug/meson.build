safecu_sources += files('modes.cpp', 'nvtx.cpp', 'stream_races.cpp', 'touch.cpp')
