# A worker for Dataflow, or for Spark and Flink with Beam's DOCKER environment. From the top of a clone:
#   docker build --platform linux/amd64 -f docker/Dockerfile -t IMAGE .
# PYTHON and BEAM must be those of the machine that submits the job.
ARG PYTHON=3.14
ARG BEAM=2.79.0
FROM apache/beam_python${PYTHON}_sdk:${BEAM} AS beam

FROM python:${PYTHON}-slim
ARG BEAM
COPY --from=beam /opt/apache/beam /opt/apache/beam
# torch's wheels bring CUDA's libraries. Dataflow mounts the driver here.
ENV LD_LIBRARY_PATH=/usr/local/nvidia/lib64 PATH=/usr/local/nvidia/bin:$PATH

COPY pyproject.toml README.md LICENSE /source/
COPY owsmith /source/owsmith
COPY schemas /source/schemas
COPY models /source/models
COPY pipeline /source/pipeline
COPY trainer /source/trainer
# ctc-segmentation, of the owsm-v4 extra, has no wheel.
RUN apt-get update && apt-get install -y --no-install-recommends gcc libc6-dev \
    && pip install --no-cache-dir "/source[dataflow,s3,owsm-v4]" "apache-beam==${BEAM}" \
    && apt-get purge -y --auto-remove gcc libc6-dev && rm -r /source /var/lib/apt/lists

# The models are baked in, or each of a thousand workers would download them. RECIPE is a built-in one, or a file
# in docker/.
ARG RECIPE=default
ENV HF_HOME=/opt/models
COPY docker /opt/recipes
RUN cd /opt/recipes && python fetch_models.py "${RECIPE}"
# A container may run as a user who can write nowhere else.
ENV NUMBA_CACHE_DIR=/tmp/numba HF_HUB_OFFLINE=1 RUN_PYTHON_SDK_IN_DEFAULT_ENVIRONMENT=1

ENTRYPOINT ["/opt/apache/beam/boot"]
