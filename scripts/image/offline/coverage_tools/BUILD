package(default_visibility = ["//visibility:public"])

[
    sh_binary(
        name = name,
        srcs = ["merge.py"],
    )
    for name in ("lcov_merger", "coverage_report_generator")
]
