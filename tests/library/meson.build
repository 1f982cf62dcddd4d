test_sources += files()

# kernels/names.cu in each form that nvcc writes, for image_samples.hpp.
sample_fatbin = ['-fatbin', '-gencode=arch=compute_80,code=sm_80',
                 '-gencode=arch=compute_90,code=[sm_90,compute_90]', '-Xfatbin=-compress-all']
# Older toolkits have no choice of compression, and use LZ4.
nvcc_has_modes = run_command(nvcc, '--help', check: true).stdout().contains('--compress-mode')
foreach form, flags : {
  'lineinfo.ptx': ['-ptx', '-arch=compute_80', '-lineinfo'],
  'debug.ptx': ['-ptx', '-arch=compute_80', '-G'],
  'sm75.cubin': ['-cubin', '-arch=sm_75'],
  'lineinfo.cubin': ['-cubin', '-gencode=arch=compute_90a,code=sm_90a', '-lineinfo'],
  'debug.cubin': ['-cubin', '-arch=sm_90', '-G'],
  'relocatable.cubin': ['-cubin', '-arch=sm_90', '-rdc=true'],
  'compressed.fatbin': sample_fatbin,
  'lz4.fatbin': sample_fatbin + (nvcc_has_modes ? ['--compress-mode=speed'] : []),
  'lto.fatbin': ['-fatbin', '-gencode=arch=compute_90,code=lto_90', '-rdc=true'],
  'host.o': ['-c', '-arch=compute_80'],
}
  test_depends += custom_target(
    input: '../kernels/names.cu',
    output: 'sample-' + form,
    depfile: 'sample-' + form + '.d',
    command: [nvcc, '-std=c++17', flags, '-MD', '-MF', '@DEPFILE@', '@INPUT@', '-o', '@OUTPUT@'],
  )
endforeach
test_sources += files('image_test.cpp', 'name_index_test.cpp')
test_sources += files('attributes_test.cpp', 'library_test.cpp', 'occupancy_test.cpp')
test_sources += files('image_load_test.cpp')
