test_sources += files(
  'capture_test.cpp',
  'config_test.cpp',
  'control_test.cpp',
  'editing_test.cpp',
  'guest_test.cpp',
  'lifetime_test.cpp',
  'model_test.cpp',
  'nodes_test.cpp',
  'refusals_test.cpp',
  'rig.cpp',
  'switching_test.cpp',
  'updates_test.cpp',
)
