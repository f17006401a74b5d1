genrule(
    name = "libtensorflow",
    srcs = [
        "//tensorflow/c:c_api.h",
        "//tensorflow/c:library",
    ],
    outs = ["libtensorflow.tar.gz"],
    cmd = """
        root=$(RULEDIR)/root
        install -D -m 644 $(location //tensorflow/c:c_api.h) $$root/include/tensorflow/c/c_api.h
        install -D $(location //tensorflow/c:library) $$root/lib/libminitf.so
        tar -C $$root --sort=name --mtime=2000-01-01Z --owner=0 --group=0 -czf $@ include lib
        rm -r $$root
    """,
)
