safecu_sources += files('allocate.cpp', 'allocation.cpp', 'pool.cpp', 'query.cpp', 'transfer.cpp', 'usage.cpp')
