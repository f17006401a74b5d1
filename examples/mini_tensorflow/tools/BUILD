exports_files([
    "check.h",
    "run_unittest.py",
])
