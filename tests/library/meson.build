# Kernels in each form that nvcc writes, for image_samples.hpp.
sample_fatbin = ['-fatbin', '-gencode=arch=compute_80,code=sm_80',
                 '-gencode=arch=compute_90,code=[sm_90,compute_90]']
# Older toolkits have no choice of compression, and use LZ4.
nvcc_has_modes = run_command(nvcc, '--help', check: true).stdout().contains('--compress-mode')
sample_lz4 = ['-Xfatbin=-compress-all'] + (nvcc_has_modes ? ['--compress-mode=speed'] : [])
sample_rdc = ['-gencode=arch=compute_90,code=sm_90', '-rdc=true']
sample_variables = ['-fatbin', '-gencode=arch=compute_80,code=[sm_80,compute_80]',
                    '-gencode=arch=compute_90,code=sm_90']
samples = {}
samples += {'../kernels/names.cu': {
  'lineinfo.ptx': ['-ptx', '-arch=compute_80', '-lineinfo'],
  'debug.ptx': ['-ptx', '-arch=compute_80', '-G'],
  'sm75.cubin': ['-cubin', '-arch=sm_75'],
  'lineinfo.cubin': ['-cubin', '-gencode=arch=compute_90a,code=sm_90a', '-lineinfo'],
  'debug.cubin': ['-cubin', '-arch=sm_90', '-G'],
  'relocatable.cubin': ['-cubin', '-arch=sm_90', '-rdc=true'],
  'compressed.fatbin': sample_fatbin + ['-Xfatbin=-compress-all'],
  'lz4.fatbin': sample_fatbin + sample_lz4,
  'lto.fatbin': ['-fatbin', '-gencode=arch=compute_90,code=lto_90', '-rdc=true'],
  'host.o': ['-c', '-arch=compute_80'],
}}
samples += {'image_unlinked.cu': {
  'unlinked.cubin': ['-cubin', sample_rdc],
  'unlinked.fatbin': ['-fatbin', sample_rdc],
  'unlinked-plain.fatbin': ['-fatbin', sample_rdc, '-Xfatbin=-compress=false'],
  'unlinked-lz4.fatbin': ['-fatbin', sample_rdc, sample_lz4],
  'definition.fatbin': ['-fatbin', sample_rdc, '-DDEFINITION', '-Xfatbin=-compress=false'],
  'unlinked.o': ['-c', sample_rdc, '-Xfatbin=-compress=false'],
  'definition.o': ['-c', sample_rdc, '-DDEFINITION', '-Xfatbin=-compress=false'],
  'definition-lz4.o': ['-c', sample_rdc, '-DDEFINITION', sample_lz4],
  'definition-lto.o': ['-dc', '-gencode=arch=compute_90,code=lto_90', '-DDEFINITION',
                       '-DNO_KERNEL'],
  'no-device.o': ['-c', '-x', 'c++', '-D__device__=', '-D__global__='],
}}
samples += {'name_index_variables.cu': {
  'variables.ptx': ['-ptx', '-arch=compute_80'],
  'variables.fatbin': [sample_variables, '-Xfatbin=-compress=false'],
  'variables-lz4.fatbin': [sample_variables, sample_lz4],
}}
foreach source, forms : samples
  foreach form, flags : forms
    test_depends += custom_target(
      input: source,
      output: 'sample-' + form,
      depfile: 'sample-' + form + '.d',
      command: [nvcc, '-std=c++17', flags, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
    )
  endforeach
endforeach
test_sources += files('image_test.cpp', 'name_index_test.cpp')
test_sources += files('attributes_test.cpp', 'library_test.cpp', 'occupancy_test.cpp')
test_sources += files('host_file_test.cpp', 'image_load_test.cpp', 'image_parts_test.cpp')
test_sources += files('name_index_spellings_test.cpp', 'name_index_variables_test.cpp')
