# PostgreSQL, the API and a worker. For more workers: docker compose up --scale worker=4
x-foldwise: &foldwise
  build: .
  restart: unless-stopped
  stop_grace_period: 20s
  depends_on:
    database:
      condition: service_healthy
  # Through this volume, the API and the workers also share one budget for the machine's memory.
  volumes:
    - files:/data

x-settings: &settings
  FOLDWISE_DATABASE_URL: postgresql://foldwise@database/foldwise
  # Apart from the URL, so that it may hold any character.
  PGPASSWORD: ${POSTGRES_PASSWORD:-foldwise}

services:
  database:
    image: postgres:17
    # The API holds up to 12 connections and each worker up to 18, so the default of 100 would allow only four workers.
    command: ["postgres", "-c", "max_connections=400"]
    restart: unless-stopped
    environment:
      POSTGRES_USER: foldwise
      # The database publishes no port, so only these services can reach it.
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-foldwise}
    healthcheck:
      test: ["CMD", "pg_isready", "--host", "127.0.0.1", "--username", "foldwise"]
      interval: 2s
      retries: 30
    volumes:
      - database:/var/lib/postgresql/data

  api:
    <<: *foldwise
    # Keys still apply if they are set. Set them before publishing the port on any other address.
    command: ["serve", "--no-worker", "--host", "0.0.0.0", "--no-auth"]
    environment:
      <<: *settings
      FOLDWISE_API_KEYS: ${FOLDWISE_API_KEYS:-}
      FOLDWISE_ALLOWED_HOSTS: ${FOLDWISE_ALLOWED_HOSTS:-api}
    ports:
      - "127.0.0.1:8000:8000"

  worker:
    <<: *foldwise
    command: ["worker"]
    environment: *settings

volumes:
  database:
  files:
