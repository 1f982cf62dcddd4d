test_sources += files(
  'drop_test.cpp',
  'handles_test.cpp',
  'many_streams_test.cpp',
  'misuse_test.cpp',
  'process_test.cpp',
  'unload_test.cpp',
  'waits_test.cpp',
)

plugin = shared_module(
  'plugin',
  'plugin.cpp',
  cpp_args: unloadable_args,
  dependencies: safecu_dep,
  gnu_symbol_visibility: 'inlineshidden',
)
test_cpp_args += '-DSAFECU_TEST_PLUGIN="@0@"'.format(plugin.full_path())
test_depends += plugin
