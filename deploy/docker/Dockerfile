# From the repository's root:
#   docker build --file deploy/docker/Dockerfile --target cpu --tag fedct:cpu .
#   docker build --file deploy/docker/Dockerfile --target cuda --tag fedct:cuda .

FROM python:3.14-slim-trixie AS base
ENV PATH=/opt/fedct/bin:$PATH PIP_NO_CACHE_DIR=1 PIP_CONSTRAINT=/source/constraints.txt
RUN python -m venv /opt/fedct
COPY constraints.txt /source/

FROM base AS build-cpu
RUN pip install --index-url https://download.pytorch.org/whl/cpu torch
COPY . /source
RUN pip install '/source[postgres,privacy]'

# PyPI's torch brings its own CUDA libraries. The host needs only the driver and NVIDIA's container toolkit.
FROM base AS build-cuda
RUN pip install torch
COPY . /source
RUN pip install '/source[postgres,privacy]'

FROM python:3.14-slim-trixie AS runtime
RUN useradd --uid 10001 --user-group --home-dir /tmp --no-create-home fedct \
    && install --directory --owner fedct --group fedct --mode 700 /var/lib/fedct
ENV PATH=/opt/fedct/bin:$PATH FEDCT_SERVER_HOME=/var/lib/fedct FEDCT_SITE_HOME=/var/lib/fedct
USER 10001:10001
ENTRYPOINT ["fedct"]

FROM runtime AS cuda
ENV NVIDIA_DRIVER_CAPABILITIES=compute,utility
COPY --from=build-cuda /opt/fedct /opt/fedct

FROM runtime AS cpu
COPY --from=build-cpu /opt/fedct /opt/fedct
