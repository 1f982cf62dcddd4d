# Builds the examples/ folder of a release against an installed safecu. These are the variables that
# the folder's meson.build takes from the rest of its project.
project('released', 'cpp',
        default_options: ['cpp_std=c++20', 'buildtype=plain', 'warning_level=3', 'werror=true'])

fs = import('fs')
cpp = meson.get_compiler('cpp')
nvcc = find_program('nvcc')
safecu_dep = dependency('safecu', method: 'pkg-config')
cflags = run_command('pkg-config', '--cflags', 'safecu', check: true).stdout().split()

files = ['@INPUT@', '-o', '@OUTPUT@']
nvcc_rules = {'fatbin': {'command': [nvcc, '-std=c++17', '-fatbin', '-Xfatbin=-compress=false',
                                     '-gencode=arch=compute_90,code=[sm_90,compute_90]', files]}}
nvcc_object = {'command': [nvcc, '-std=c++20', '-c', '-Xcompiler=-fPIC', cflags, files]}

cuda_root = fs.parent(fs.parent(run_command('realpath', nvcc.full_path(), check: true).stdout()))
cuda_library_dirs = [cuda_root / 'lib64', cuda_root / 'lib']
cudart_dep = [cpp.find_library('cudart_static', dirs: cuda_library_dirs), cpp.find_library('rt')]

have_test_driver = true
test_driver = []
test_driver_dir = get_option('driver')
with_driver = find_program('with-driver')
gpu_only = find_program('gpu-only')

subdir('examples')
