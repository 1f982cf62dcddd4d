info_deps = []
foreach package, header : {'CLI11': 'CLI/CLI.hpp', 'nlohmann_json': 'nlohmann/json.hpp'}
  # Both are headers alone, which some systems ship with nothing that describes them.
  if get_option('info').disabled() or not cpp.has_header(header)
    info_deps += dependency(package, required: get_option('info'), disabler: true)
  endif
endforeach

info_program = executable(
  'safecu-info',
  'json.cpp',
  'main.cpp',
  'survey.cpp',
  'text.cpp',
  dependencies: [safecu_dep, info_deps],
  install: true,
  install_rpath: (get_option('default_library') == 'static' ? ''
                  : get_option('prefix') / get_option('libdir')),
)

if have_test_driver
  foreach name, cases : {'info': 'CommandLine', 'info-ptxas': 'Ptxas'}
    test(name, with_driver,
         args: [test_driver_dir, files('test_info.py'), info_program, nvcc.full_path(),
                meson.project_source_root() / 'tests/kernels', test_kernels_dir,
                meson.project_version(), cases],
         depends: [test_driver, test_kernels], suite: 'tools', timeout: 300)
  endforeach
endif
