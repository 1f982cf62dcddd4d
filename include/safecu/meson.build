version_parts = meson.project_version().split('.')
configure_file(
  input: 'version.hpp.in',
  output: 'version.hpp',
  configuration: {
    'MAJOR': version_parts[0],
    'MINOR': version_parts[1],
    'PATCH': version_parts[2],
  },
  install_dir: get_option('includedir') / 'safecu',
)
install_subdir(
  '.',
  install_dir: get_option('includedir') / 'safecu',
  strip_directory: true,
  exclude_files: ['meson.build', 'version.hpp.in'],
)
