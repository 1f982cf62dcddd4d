info_deps = []
foreach package, header : {'CLI11': 'CLI/CLI.hpp', 'nlohmann_json': 'nlohmann/json.hpp'}
  # Both are headers alone, which some systems ship with nothing that describes them.
  if get_option('info').disabled() or not cpp.has_header(header)
    info_deps += dependency(package, required: get_option('info'), disabler: true)
  endif
endforeach

# It uses the library's private readers, which a shared library hides, so then it takes the objects.
info_objects = []
if get_option('default_library') == 'static'
  info_deps += safecu_dep
else
  info_objects = safecu_lib.extract_all_objects(recursive: true)
  info_deps += [cuda_headers_dep, expected_dep, threads_dep, dl_dep]
endif

info_program = executable(
  'safecu-info',
  'code_file.cpp',
  'file_survey.cpp',
  'json.cpp',
  'main.cpp',
  'progress.cpp',
  'selection.cpp',
  'survey.cpp',
  'text.cpp',
  objects: info_objects,
  include_directories: [public_includes, private_includes],
  dependencies: info_deps,
  install: true,
)

if have_test_driver
  foreach name, cases : {'info': 'CommandLine', 'info-files': 'HostFiles',
                         'info-selection': 'Selection', 'info-ptxas': 'Ptxas'}
    test(name, with_driver,
         args: [test_driver_dir, files('test_info.py'), info_program, nvcc.full_path(),
                meson.project_source_root() / 'tests/kernels', test_kernels_dir,
                meson.project_version(), cases],
         depends: [test_driver, test_kernels], suite: 'tools', timeout: 300)
  endforeach
endif
