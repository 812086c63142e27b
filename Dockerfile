# docker build -t everlens .                                 pipeline tasks; Dask, Dataflow and tf.data workers
# docker build -t everlens:gpu --target gpu .                the same, with CUDA's libraries
# docker build -t everlens:tpu --target tpu .                the training job alone, for one TPU host
# docker build -t everlens:tpu-pod --target tpu-pod .        the same, for a TPU pod

# Any Debian 13.
ARG BASE=debian:13-slim
# Gives Beam's boot program, with which Dataflow starts a worker. Keep its version equal to the lock's.
ARG BEAM_SDK=apache/beam_python3.13_sdk:2.78.0
ARG TPU_POD_BASE=us-docker.pkg.dev/vertex-ai/training/tf-tpu-pod-base-cp310:latest

FROM ${BEAM_SDK} AS beam


FROM ${BASE} AS python
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates python3 \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 10001 --user-group --create-home everlens
ENV PATH=/opt/venv/bin:$PATH LANG=C.UTF-8 PYTHONUNBUFFERED=1


FROM python AS builder
# pyfarmhash has no wheel.
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ python3-dev python3-venv \
    && rm -rf /var/lib/apt/lists/*
# A certificate bundle that you mount into the build, if a proxy stands before the package index.
ARG PIP_CERT
ENV SSL_CERT_FILE=${PIP_CERT:-/etc/ssl/certs/ca-certificates.crt}
ENV UV_COMPILE_BYTECODE=1 UV_NO_CACHE=1 UV_HTTP_TIMEOUT=300 VIRTUAL_ENV=/opt/venv
RUN python3 -m venv /opt/uv && /opt/uv/bin/pip install --no-cache-dir uv==0.13.15 \
    && ln -s /opt/uv/bin/uv /usr/local/bin/uv \
    && python3 -m venv /opt/venv


# The dependencies alone, so that other edits to pyproject.toml do not rebuild them.
FROM builder AS requirements
COPY pyproject.toml docker/requirements.py /src/
RUN python3 /src/requirements.py /src/pyproject.toml > /requirements.txt


FROM builder AS cpu-packages
COPY --from=requirements /requirements.txt /src/
COPY locks/python3.13.txt /src/lock.txt
RUN uv pip install --requirement /src/requirements.txt --constraint /src/lock.txt


FROM cpu-packages AS gpu-packages
COPY docker/gpu.txt /src/
RUN uv pip install "tensorflow[and-cuda]" --constraint /src/lock.txt --constraint /src/gpu.txt


FROM builder AS tpu-packages
COPY docker/tpu.txt /src/
RUN uv pip install --requirement /src/tpu.txt


# Everlens without its dependencies, laid out to be copied over any of the above.
FROM builder AS everlens
COPY pyproject.toml README.md everlens.py /src/
COPY components /src/components
COPY pipeline /src/pipeline
RUN uv build --wheel --out-dir /wheel /src \
    && uv pip install --no-deps --prefix /everlens /wheel/*.whl


FROM python AS runtime
COPY --from=beam /opt/apache/beam /opt/apache/beam
COPY docker/entrypoint.sh /usr/local/bin/entrypoint
ENV RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1
# A number, so that Kubernetes can check runAsNonRoot.
USER 10001:10001
WORKDIR /home/everlens
ENTRYPOINT ["entrypoint"]
CMD ["everlens", "--help"]


FROM runtime AS gpu
ENV NVIDIA_VISIBLE_DEVICES=all NVIDIA_DRIVER_CAPABILITIES=compute,utility
# Where GKE and Vertex AI mount the driver.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64
COPY --from=gpu-packages /opt/venv /opt/venv
COPY --from=everlens /everlens /opt/venv
RUN python -m components.train.cuda


FROM python AS tpu
RUN ln -s /opt/venv/lib/python3.13/site-packages/libtpu/libtpu.so /lib/libtpu.so
USER 10001:10001
WORKDIR /home/everlens
COPY --from=tpu-packages /opt/venv /opt/venv
COPY --from=everlens /everlens /opt/venv


# Vertex AI starts a pod's hosts through this base's own entrypoint, which must stay, and runs as root.
FROM ${TPU_POD_BASE} AS tpu-pod
COPY docker/tpu.txt /tmp/
COPY --from=everlens /wheel /tmp/wheel
RUN python3 -m pip install --no-cache-dir --no-deps --requirement /tmp/tpu.txt /tmp/wheel/*.whl \
    && ln -sf "$(python3 -c 'import libtpu; print(libtpu.get_library_path())')" /lib/libtpu.so


FROM runtime AS cpu
COPY --from=cpu-packages /opt/venv /opt/venv
COPY --from=everlens /everlens /opt/venv
