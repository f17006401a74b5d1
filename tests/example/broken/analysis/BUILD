load(":rules.bzl", "picky_test")

picky_test(name = "picky_1")

picky_test(name = "picky_2")

sh_test(
    name = "missing_dep",
    srcs = ["//tests:script.sh"],
    data = ["//nowhere:dep"],
)

filegroup(
    name = "not_a_test",
    srcs = ["//nowhere:dep"],
)
