load("//tools:rules.bzl", "python_test")

[python_test(
    name = name,
    size = "small",
    src = "ops_test.py",
    data = ["//tensorflow/python:minitf"],
    imports = ["tensorflow/python"],
    tags = tags,
) for name, tags in [
    ("ops_test", []),
    # Needs no GPU, but only the CUDA suite selects it.
    ("ops_test_gpu", ["gpu"]),
]]
