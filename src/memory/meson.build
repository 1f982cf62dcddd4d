safecu_sources += files()
