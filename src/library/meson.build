safecu_sources += files('image.cpp', 'image_cubin.cpp', 'image_fatbin.cpp', 'image_ptx.cpp')
safecu_sources += files('name_index.cpp', 'name_index_key.cpp')
safecu_sources += files('kernel.cpp', 'library.cpp', 'load.cpp', 'occupancy.cpp')
