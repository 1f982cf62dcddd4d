test_sources += files(
  'address_index_test.cpp',
  'batch_test.cpp',
  'buffer_test.cpp',
  'fill_test.cpp',
  'host_memory_test.cpp',
  'lesser_devices_test.cpp',
  'memory_resource_test.cpp',
  'pool_reuse_test.cpp',
  'pool_test.cpp',
  'room_test.cpp',
  'sharing_test.cpp',
  'virtual_buffer_test.cpp',
)
