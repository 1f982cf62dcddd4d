safecu_sources += files('status.cpp')
