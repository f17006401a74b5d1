load("@rules_cc//cc:defs.bzl", "cc_library", "cc_test")

[
    cc_test(
        name = "includes_%d" % number,
        srcs = [
            "includes.cc",
            "shared.h",
        ],
    )
    for number in range(6)
]

cc_library(
    name = "template",
    srcs = ["template.cc"],
)

[
    cc_test(
        name = "needs_template_%d" % number,
        srcs = ["main.cc"],
        deps = [":template"],
    )
    for number in range(3)
]

cc_test(
    name = "link",
    srcs = ["link.cc"],
)

cc_test(
    name = "windows_only",
    srcs = ["main.cc"],
    target_compatible_with = ["@platforms//os:windows"],
)

cc_test(
    name = "fine",
    srcs = ["main.cc"],
)
