# From the repository root: docker build -f docker/Dockerfile -t cl-lightning .
# PyPI's torch brings its own CUDA libraries, so the host needs only a driver and `--gpus all`.
FROM python:3.11-slim

COPY pyproject.toml README.md /source/
COPY cl_lightning /source/cl_lightning
COPY experiments /source/experiments
RUN pip install --no-cache-dir /source && useradd --create-home researcher

USER researcher
WORKDIR /home/researcher
ENTRYPOINT ["cl-lightning"]
