# tests/headers/matrix compiles each header alone, and all with other compilers, options and
# dependencies.
test('misuse does not compile', find_program('compile.py'), suite: 'headers', timeout: 600,
     args: ['misuse', cpp.cmd_array(), '-std=c++20', safecu_include_flags, cuda_cflags])
