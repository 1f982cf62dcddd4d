safecu_sources += files()
safecu_sources += files('mangled_name.cpp', 'mangled_name_parser.cpp', 'mangled_name_printer.cpp')
