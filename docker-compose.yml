# Temporal with its web UI, a worker and the gateway, on one machine. docs/production.md goes further.
name: imageloop

x-imageloop: &imageloop
  build: .
  restart: unless-stopped
  env_file:
    - path: .env
      required: false
  environment:
    TEMPORAL_ADDRESS: temporal:7233
    IMAGELOOP_HOME: /data
    IMAGELOOP_PUBLIC_URL: ${IMAGELOOP_PUBLIC_URL:-http://127.0.0.1:8000}
    IMAGELOOP_TEMPORAL_UI_URL: http://127.0.0.1:8233
    IMAGELOOP_PROFILE: ${IMAGELOOP_PROFILE:-}
    IMAGELOOP_API_TOKEN: ${IMAGELOOP_API_TOKEN:-}
    OVH_AI_ENDPOINTS_ACCESS_TOKEN: ${OVH_AI_ENDPOINTS_ACCESS_TOKEN:-}
  volumes:
    - data:/data
  depends_on:
    temporal:
      condition: service_healthy

x-often: &often
  interval: 5s
  timeout: 5s
  retries: 12

services:
  temporal:
    image: temporalio/temporal:1.7.0
    restart: unless-stopped
    command:
      - server
      - start-dev
      - --ip=0.0.0.0
      - --port=7233
      - --ui-port=8233
      - --db-filename=/home/temporal/temporal.db
      - --log-level=error
      - --sqlite-pragma=journal_mode=WAL
      - --sqlite-pragma=synchronous=NORMAL
      - --dynamic-config-value=system.enableActivityEagerExecution=true
      - --dynamic-config-value=history.transferProcessorMaxPollRPS=1000
      - --dynamic-config-value=history.transferProcessorUpdateAckInterval="1s"
      - --dynamic-config-value=matching.numTaskqueueReadPartitions=1
      - --dynamic-config-value=matching.numTaskqueueWritePartitions=1
      - --search-attribute=ImageLoopOutcome=Keyword
      - --search-attribute=ImageLoopBatch=Keyword
    ports: # It has no authentication, so only this machine may reach it.
      - 127.0.0.1:7233:7233
      - 127.0.0.1:8233:8233
    volumes:
      - temporal:/home/temporal
    healthcheck:
      <<: *often
      test: [CMD, temporal, operator, cluster, health, --address=127.0.0.1:7233]

  worker:
    <<: *imageloop
    command: [worker, --metrics=9464]
    extra_hosts:
      - host.docker.internal:host-gateway # For a ComfyUI or an Ollama on the host.
    stop_grace_period: 140s # Longer than IMAGELOOP_GRACE_SECONDS, so that calls in flight finish.
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:9464/metrics')"]

  gateway:
    <<: *imageloop
    command: [serve, --no-worker, --make-token, --host=0.0.0.0, --port=8000]
    ports:
      - 127.0.0.1:8000:8000
    healthcheck:
      <<: *often
      test: [CMD, python, -c, "import urllib.request as web; web.urlopen('http://127.0.0.1:8000/healthz')"]

volumes:
  temporal:
  data:
