project('tl-expected', 'cpp', version: '1.3.1', license: 'CC0-1.0')

tl_expected_dep = declare_dependency(
  include_directories: include_directories('include', is_system: true),
  variables: {'includedir': meson.current_source_dir() / 'include'},
)
