FROM python:3.13-slim AS build
COPY . /src
RUN python -m venv /opt/kubeplace && /opt/kubeplace/bin/pip install --no-cache-dir /src

FROM python:3.13-slim
COPY --from=build /opt/kubeplace /opt/kubeplace
ENV PATH=/opt/kubeplace/bin:$PATH HOME=/tmp PYTHONUNBUFFERED=1
# A number, so that the kubelet can check runAsNonRoot.
USER 65532:65532
ENTRYPOINT ["kubeplace"]
