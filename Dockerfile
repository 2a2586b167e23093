# To build from a mirror: docker build --build-arg BASE=<your copy of this image> .
ARG BASE=python:3.11-slim

FROM ${BASE} AS build
WORKDIR /source
COPY pyproject.toml constraints.txt README.md LICENSE ./
COPY src src
RUN python -m venv /opt/moorage \
    && /opt/moorage/bin/pip install --no-cache-dir --constraint constraints.txt .

FROM ${BASE}
COPY --from=build /opt/moorage /opt/moorage
# NumPy would start a thread for each of the node's cores, and moorage gives them no work.
ENV PATH=/opt/moorage/bin:$PATH PYTHONUNBUFFERED=1 OPENBLAS_NUM_THREADS=1
# By number, so that a kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["moorage"]
CMD ["run"]
