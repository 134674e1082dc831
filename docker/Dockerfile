# From the repository root:
#   docker build -f docker/Dockerfile -t cl-lightning .
#   docker build -f docker/Dockerfile --target cpu -t cl-lightning:cpu .
FROM python:3.11.9-slim-bookworm AS base

# torch.compile needs a compiler at run time. Debian drops superseded versions, so it is not pinned.
# hadolint ignore=DL3008
RUN apt-get update \
    && apt-get install --yes --no-install-recommends g++ \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --create-home --uid 1000 researcher
COPY pyproject.toml README.md docker/constraints.txt /source/
COPY cl_lightning /source/cl_lightning
COPY experiments /source/experiments
WORKDIR /home/researcher
ENTRYPOINT ["cl-lightning"]

FROM base AS cpu
RUN pip install --no-cache-dir --no-deps --constraint /source/constraints.txt \
        --index-url https://download.pytorch.org/whl/cpu torch==2.14.1 torchvision==0.29.1 \
    && pip install --no-cache-dir --constraint /source/constraints.txt "/source[onnx]"
USER 1000

# PyPI's torch brings its own CUDA libraries, so the host needs only a driver and `--gpus all`.
FROM base AS cuda
RUN pip install --no-cache-dir --constraint /source/constraints.txt "/source[onnx]"
USER 1000
