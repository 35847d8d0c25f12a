ARG BASE=python:3.11-slim

FROM $BASE AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY app app
COPY foldwise foldwise
COPY service_core service_core
# The secret is optional: a pip.conf for a private index, which then stays out of the image.
RUN --mount=type=secret,id=pip,target=/etc/pip.conf \
    python3 -m venv /opt/foldwise \
    && /opt/foldwise/bin/pip install --no-cache-dir -c requirements.lock .

FROM $BASE
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 tini \
    && rm -rf /var/lib/apt/lists/*
# Group 0 may write too, for platforms that choose the user themselves.
RUN useradd --uid 10001 --gid 0 foldwise && install -d -o foldwise -g 0 -m 775 /data
COPY --from=build /opt/foldwise /opt/foldwise
ENV PATH=/opt/foldwise/bin:$PATH FOLDWISE_DATA_DIR=/data FOLDWISE_PROBE_PORT=8000
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
# http.client, unlike urllib, pays no heed to HTTP_PROXY.
HEALTHCHECK --interval=10s --timeout=8s --start-period=60s \
    CMD ["python", "-I", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000, timeout=6); c.request('GET', '/health/ready'); raise SystemExit(c.getresponse().status != 200)"]
# tini reaps the processes of stopped jobs.
ENTRYPOINT ["tini", "-s", "--", "foldwise"]
# Refuses to start without FOLDWISE_API_KEYS or FOLDWISE_NO_AUTH=true.
CMD ["serve", "--host", "0.0.0.0"]
