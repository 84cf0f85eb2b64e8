# An agent behind HTTP, with its sessions in Postgres and its turns on Temporal.
# Keys and settings go in deploy/.env: see docs/deploying.md.
name: mas

x-agent: &agent
  build: ..
  init: true
  restart: unless-stopped
  cap_drop: [ALL]
  env_file:
    - path: .env
      required: false
  volumes:
    - ${MAS_PROJECT:-../tutorials/01-building-an-agent}:/agent:ro
    - ./flavour.yaml:/etc/mas/flavour.yaml:ro
    - home:/home/mas
  # Longer than the 30 seconds that the server gives its turns.
  stop_grace_period: 40s

services:
  server:
    <<: *agent
    # With MAS_STACK this is `--stack NAME`. Without it, it is the manifest and flavour.yaml.
    command: >-
      serve ${MAS_STACK:+--stack} ${MAS_STACK:-"${MAS_MANIFEST:-.}" --flavour /etc/mas/flavour.yaml}
      --host 0.0.0.0 --port 8000 --rate-limit 600/minute
    environment:
      MAS_API_KEY: ${MAS_API_KEY:?set it in deploy/.env}
      MAS_DATABASE_URL: &database postgresql://mas:${POSTGRES_PASSWORD:-postgres}@postgres:5432/mas
      MAS_REDIS_URL: redis://redis:6379/0
      TEMPORAL_ADDRESS: temporal:7233
      OTEL_SDK_DISABLED: ${OTEL_SDK_DISABLED:-true}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000', timeout=3); c.request('GET', '/v1/health'); assert c.getresponse().status == 200"]
      interval: 15s
      start_period: 30s
    depends_on:
      postgres: {condition: service_healthy}
      redis: {condition: service_healthy}
      temporal: {condition: service_healthy}

  worker:
    <<: *agent
    command: worker ${MAS_STACK:+--stack} ${MAS_STACK:-"${MAS_MANIFEST:-.}" --flavour /etc/mas/flavour.yaml}
    environment:
      MAS_DATABASE_URL: *database
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      postgres: {condition: service_healthy}
      temporal: {condition: service_healthy}

  postgres:
    image: postgres:18
    restart: unless-stopped
    environment:
      POSTGRES_USER: mas
      POSTGRES_PASSWORD: ${POSTGRES_PASSWORD:-postgres}
    volumes: ["postgres:/var/lib/postgresql"]
    healthcheck:
      # Over TCP, since the server that first fills the volume listens only on a socket.
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, mas]
      interval: 5s

  redis:
    image: redis:8
    command: [redis-server, --appendonly, "yes"]
    restart: unless-stopped
    volumes: ["redis:/data"]
    healthcheck:
      test: [CMD, redis-cli, ping]
      interval: 5s

  temporal:
    image: temporalio/temporal:1.9.1
    command: [server, start-dev, --ip, 0.0.0.0, --db-filename, /home/temporal/temporal.db]
    restart: unless-stopped
    ports: ["127.0.0.1:8233:8233"]
    volumes: ["temporal:/home/temporal"]
    healthcheck:
      test: [CMD, temporal, operator, namespace, describe, --namespace, default]
      interval: 5s
      start_period: 30s

  prometheus:
    image: prom/prometheus:v3.5.0
    restart: unless-stopped
    ports: ["127.0.0.1:9090:9090"]
    secrets: [api_key]
    volumes:
      - ./prometheus.yml:/etc/prometheus/prometheus.yml:ro
      - prometheus:/prometheus

secrets:
  api_key:
    environment: MAS_API_KEY

volumes:
  home:
  postgres:
  redis:
  temporal:
  prometheus:
