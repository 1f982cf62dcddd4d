# To add a kernel to a file that is listed here, write it and add TWIN(its_name) to the file of the
# same name in twins/. For a new file, also copy twins/half.cpp and add a line to this table.
# test_driver/twin.hpp says what a twin can do.
#
# Each NAME.cu becomes NAME.fatbin, which tests find with test::kernel_path("NAME.fatbin").
kernel_files = {
  'basic': ['fatbin', 'ptx', 'cubin'],
  'chains': ['fatbin'],
  'clusters': ['fatbin90'],
  'cooperative': ['fatbin'],
  'frames': ['fatbin'],
  'graphs': ['fatbin'],
  'half': ['fatbin'],
  'parts': ['fatbin'],
  'structs': ['fatbin'],
  'textures': ['fatbin'],
  'tma': ['fatbin90'],
  'names': ['fatbin', 'ptx'],
  'variables': ['fatbin', 'ptx'],
}

# Twins of kernels that are built elsewhere, such as the examples'.
twin_sources = files()

test_kernels = []
test_kernels_dir = meson.current_build_dir()
foreach name, forms : kernel_files
  twin_sources += files('twins' / name + '.cpp')
  foreach form : forms
    test_kernels += custom_target(
      input: name + '.cu',
      output: name + '.' + (form == 'fatbin90' ? 'fatbin' : form),
      kwargs: nvcc_rules[form],
    )
  endforeach
endforeach
twin_sources += files('twins/strided.cpp')
twin_sources += files('twins/quick_start.cpp')
twin_sources += files('twins/benchmarks.cpp')
twin_sources += files('twins/graph_examples.cpp')
twin_sources += files('twins/introspection_examples.cpp')
twin_sources += files('twins/launch_example.cpp')
twin_sources += files('twins/replay_example.cpp')
twin_sources += files('twins/debugging_example.cpp')
