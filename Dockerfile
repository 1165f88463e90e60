# docker build -t loadgen . && docker run --rm loadgen run
ARG BASE=python:3.13-slim

FROM ${BASE} AS build
RUN python3 -m venv --without-pip /opt/loadgen
COPY . /source
RUN python3 -m pip --python /opt/loadgen/bin/python install --no-cache-dir -c /source/constraints.txt /source \
    && find /opt/loadgen/lib/*/site-packages/numpy /opt/loadgen/lib/*/site-packages/scipy \
        /opt/loadgen/lib/*/site-packages/pandas /opt/loadgen/lib/*/site-packages/gevent \
        -type d -name tests -prune -exec rm -r {} +

FROM ${BASE}
COPY --from=build /opt/loadgen /opt/loadgen
# Under --gpus, the NVIDIA container toolkit mounts the driver's NVML library for the "utility" capability.
ENV PATH=/opt/loadgen/bin:$PATH NVIDIA_DRIVER_CAPABILITIES=utility PYTHONUNBUFFERED=1
RUN install -d -o 65532 -g 65532 /data /data/results
USER 65532:65532
WORKDIR /data
ENTRYPOINT ["loadgen"]
CMD ["--help"]
