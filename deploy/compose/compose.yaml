# Postgres, two replicas, the Watchdog, and Caddy, which gets a certificate for BRAIN_DOMAIN.
# Copy example.env to .env, fill it in, and run `docker compose up --detach --build`.
name: manyhands

x-brain: &brain
  build:
    context: ../..
    dockerfile: deploy/Dockerfile
  restart: unless-stopped
  env_file: .env
  environment:
    DATABASE_URL: postgres://manyhands@postgres/manyhands
    PGPASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    BRAIN_PUBLIC_URL: https://${BRAIN_DOMAIN:?set it in .env}
    BRAIN_CONFIG: /etc/manyhands/brain.toml
  volumes:
    - ./brain.toml:/etc/manyhands/brain.toml:ro
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  depends_on:
    postgres:
      condition: service_healthy

services:
  brain:
    <<: *brain
    deploy:
      replicas: 2
    # A little longer than `drain` in brain.toml.
    stop_grace_period: 11m
    healthcheck:
      test: [CMD, curl, --fail, --silent, "http://127.0.0.1:7700/readyz"]
      interval: 10s

  watchdog:
    <<: *brain
    command: [watchdog]

  postgres:
    image: postgres:17
    restart: unless-stopped
    environment:
      POSTGRES_USER: manyhands
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:?set it in .env}
    volumes:
      - postgres:/var/lib/postgresql/data
    healthcheck:
      # Over TCP, because the server that sets a new database up listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, manyhands]
      interval: 2s
      retries: 30

  caddy:
    image: caddy:2
    restart: unless-stopped
    environment:
      BRAIN_DOMAIN: ${BRAIN_DOMAIN:?set it in .env}
    ports: ["80:80", "443:443"]
    volumes:
      - ./Caddyfile:/etc/caddy/Caddyfile:ro
      - caddy:/data

volumes:
  postgres:
  caddy:
