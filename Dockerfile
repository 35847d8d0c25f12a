FROM python:3.11-slim AS build
WORKDIR /src
COPY pyproject.toml requirements.lock README.md LICENSE ./
COPY app app
COPY foldwise foldwise
COPY service_core service_core
RUN python -m venv /opt/foldwise \
    && /opt/foldwise/bin/pip install --no-cache-dir -c requirements.lock .

FROM python:3.11-slim
RUN apt-get update \
    && apt-get install -y --no-install-recommends libgomp1 \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 10001 foldwise && install -d -o foldwise /data
COPY --from=build /opt/foldwise /opt/foldwise
ENV PATH=/opt/foldwise/bin:$PATH FOLDWISE_DATA_DIR=/data
USER 10001
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=8s --start-period=60s \
    CMD ["python", "-c", "import urllib.request as u; u.urlopen('http://127.0.0.1:8000/health/ready', timeout=6)"]
ENTRYPOINT ["foldwise"]
# Refuses to start without FOLDWISE_API_KEYS or FOLDWISE_NO_AUTH=true.
CMD ["serve", "--host", "0.0.0.0"]
