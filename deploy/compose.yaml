# An agent behind HTTP, with its turns on Temporal. Keys and settings go in deploy/.env: see docs/deploying.md.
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
      MAS_REDIS_URL: redis://redis:6379/0
      TEMPORAL_ADDRESS: temporal:7233
      OTEL_SDK_DISABLED: ${OTEL_SDK_DISABLED:-true}
    ports: ["127.0.0.1:8000:8000"]
    healthcheck:
      test: [CMD, python, -c, "import http.client as h; c = h.HTTPConnection('127.0.0.1:8000', timeout=3); c.request('GET', '/v1/health'); assert c.getresponse().status == 200"]
      interval: 15s
      start_period: 30s
    depends_on:
      redis: {condition: service_healthy}
      temporal: {condition: service_healthy}

  worker:
    <<: *agent
    command: worker ${MAS_STACK:+--stack} ${MAS_STACK:-"${MAS_MANIFEST:-.}" --flavour /etc/mas/flavour.yaml}
    environment:
      TEMPORAL_ADDRESS: temporal:7233
    depends_on:
      temporal: {condition: service_healthy}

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
  redis:
  temporal:
  prometheus:
