# Two replicas and Redis. Put tokens, keys and TRUNKLINE_OWNERS in .env, then: docker compose up -d
services:
  bot:
    build: .
    deploy:
      replicas: 2
    env_file: .env
    ports:
      - 127.0.0.1:8080-8081:8080 # one for each replica. It is plain HTTP: put TLS before it
    healthcheck:
      test:
        - CMD
        - python # the image has no curl
        - -c
        - >-
          from http.client import HTTPConnection;
          bot = HTTPConnection('127.0.0.1', 8080);
          bot.request('GET', '/readyz');
          answer = bot.getresponse();
          print(answer.read().decode());
          raise SystemExit(answer.status != 200)
      interval: 10s
      timeout: 5s
      start_period: 30s
    volumes:
      - ./deploy/config:/etc/trunkline:ro
      - data:/var/lib/trunkline # both replicas must see the same workspace
    depends_on:
      redis:
        condition: service_healthy
    init: true
    restart: unless-stopped
    stop_grace_period: 30s # more than limits.shutdown_seconds

  redis:
    image: redis:7
    command: redis-server --appendonly yes --appendfsync always --maxmemory-policy noeviction
    volumes:
      - redis:/data
    healthcheck:
      test: redis-cli ping | grep -q PONG
      interval: 2s
    restart: unless-stopped

volumes:
  data:
  redis:
