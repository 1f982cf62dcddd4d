# `meson compile reference` writes the reference to docs/reference/index.html in the build folder.
doxygen = find_program('doxygen', required: false)
if doxygen.found()
  doxyfile = configure_file(
    input: 'Doxyfile.in',
    output: 'Doxyfile',
    configuration: {
      'VERSION': meson.project_version(),
      'HEADERS': meson.project_source_root() / 'include',
      'GENERATED_HEADERS': meson.project_build_root() / 'include',
      'OUTPUT': meson.current_build_dir(),
    },
  )
  run_target('reference', command: [doxygen, doxyfile])
endif
