safecu_sources += files('device.cpp', 'event.cpp', 'properties.cpp', 'stream.cpp')
