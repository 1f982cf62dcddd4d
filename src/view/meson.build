safecu_sources += files('export.cpp', 'geometry.cpp', 'plan.cpp', 'tensor_map.cpp', 'transfer.cpp')
