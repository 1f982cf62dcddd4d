# tests/headers/matrix compiles the headers with other compilers, options and dependencies.
compile_headers = find_program('compile.py')
header_compiler = [cpp.cmd_array(), '-std=c++20', safecu_include_flags, cuda_cflags]

foreach name, mode : {'each header alone': 'alone', 'misuse does not compile': 'misuse'}
  test(name, compile_headers, args: [mode, header_compiler], suite: 'headers', timeout: 600)
endforeach
