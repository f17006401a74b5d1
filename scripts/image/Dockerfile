# The image that the examples build in. setup_image in scripts/lib/setup.sh makes its context.
ARG BASE
FROM $BASE

RUN apt-get update -o Acquire::Languages=none \
    && DEBIAN_FRONTEND=noninteractive apt-get install -y --no-install-recommends \
        -o Dpkg::Options::=--force-unsafe-io \
        bats bazel-rules-cc bazel-skylib g++ git libgtest-dev libpython3-dev \
        python3 python3-pip python3-pytest python3-venv zip \
    && apt-get clean && rm -rf /var/lib/apt/lists/*

# Downloaded on the host, whose index and certificate settings a container lacks.
COPY wheels /tmp/wheels
RUN pip install --no-index --no-cache-dir --ignore-installed --break-system-packages \
        --root-user-action=ignore /tmp/wheels/*.whl \
    && rm -r /tmp/wheels \
    && ln -s /opt/bazel/path/bazel /usr/local/bin/bazel

COPY offline /opt/offline
RUN chmod -R a+rX /opt/offline

# Last, so that the images of different Bazel versions share every other layer.
ARG BAZEL
RUN cd /opt/offline && cat small-jvm.bazelrc $([ "$BAZEL" != 7 ] || echo bazelrc) >/etc/bazel.bazelrc
ADD bazel.tar /opt/bazel/
CMD ["bash"]
