safecu_sources += files('geometry.cpp', 'plan.cpp', 'tensor_map.cpp', 'transfer.cpp')
