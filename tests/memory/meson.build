test_sources += files(
  'address_index_test.cpp',
  'buffer_test.cpp',
  'fill_test.cpp',
  'lesser_devices_test.cpp',
  'pool_reuse_test.cpp',
  'pool_test.cpp',
  'room_test.cpp',
)
