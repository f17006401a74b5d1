load(":rules.bzl", "c_binary", "c_library", "c_test")

c_library(
    name = "calendar",
    src = "calendar.c",
    hdrs = ["calendar.h"],
)

c_binary(
    name = "days",
    src = "days.c",
    deps = [":calendar"],
)

c_test(
    name = "leap_year_test",
    size = "small",
    src = "leap_year_test.c",
    deps = [":calendar"],
)

c_test(
    name = "days_in_year_test",
    size = "small",
    src = "days_in_year_test.c",
    deps = [":calendar"],
)
