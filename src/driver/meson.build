safecu_sources += files('api.cpp', 'check.cpp', 'scope.cpp')
