# Any Debian-like base with Python 3.11 or newer, and its venv module, will do.
ARG BASE=python:3.11.13-slim-bookworm

FROM ${BASE} AS build
ENV PIP_NO_CACHE_DIR=1 PIP_DISABLE_PIP_VERSION_CHECK=1 PIP_FIND_LINKS=/wheels PIP_ONLY_BINARY=:all:
WORKDIR /src
COPY deploy/wheels /wheels
COPY requirements/build.txt requirements/image.txt ./
# With wheels in deploy/wheels, the build needs no network.
RUN if ls /wheels/*.whl >/dev/null 2>&1; then export PIP_NO_INDEX=1; fi \
    && python3 -m venv /opt/tools \
    && python3 -m venv --without-pip /opt/plantgate \
    && /opt/tools/bin/pip install --quiet -r build.txt \
    && /opt/tools/bin/pip --python /opt/plantgate/bin/python install --quiet --no-deps -r image.txt
COPY pyproject.toml README.md LICENSE ./
COPY common common
COPY gateway gateway
COPY policies policies
COPY simulator simulator
RUN /opt/tools/bin/hatchling build --target wheel \
    && /opt/tools/bin/pip --python /opt/plantgate/bin/python install --quiet --no-index dist/*.whl

FROM ${BASE}
# A new volume takes the owner and mode of the folder that it covers. The last three are for deploy/compose.yaml.
RUN groupadd --gid 10001 plantgate \
    && useradd --uid 10001 --gid 10001 --no-create-home --home-dir /var/lib/plantgate plantgate \
    && install -d /etc/plantgate \
    && install -d -o 10001 -g 10001 -m 0700 /var/lib/plantgate /var/lib/plantgate-sim \
    && install -d -o 10001 -g 10001 -m 0750 /var/lib/plantgate-logins /var/lib/plantgate-scrape
COPY --from=build /opt/plantgate /opt/plantgate
COPY --chown=10001:10001 deploy/healthcheck.py /opt/plantgate/
ENV PATH=/opt/plantgate/bin:$PATH PYTHONUNBUFFERED=1 PLANTGATE_HEALTH_URL=http://127.0.0.1:8080/healthz
USER 10001:10001
WORKDIR /var/lib/plantgate
VOLUME /var/lib/plantgate
EXPOSE 8080
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "/opt/plantgate/healthcheck.py"]
ENTRYPOINT ["plantgate"]
CMD ["run", "/etc/plantgate/site.toml"]
