services:
  web:
    image: lab.invalid/nginx:1
    command: [-e, stderr, -c, /etc/nginx.conf]
    user: "65534:65534"
    restart: always
    volumes: ["./nginx.conf:/etc/nginx.conf:ro"]
    depends_on: [app]
  app:
    image: lab.invalid/workload:1
    command: ["${APP:-/workload}", "${APP_FLAG:---tick=5ms}"]
    restart: always
    environment: {REDIS: "redis:6379", EDITION: "${EDITION:-first}"}
    volumes: ["/lab:/lab"]
    depends_on:
      redis: {condition: service_healthy}
  db:
    image: lab.invalid/postgres:1
    restart: always
    volumes: ["pgdata:/data/pg"]
  redis:
    image: lab.invalid/redis:1
    command: --dir /data --protected-mode no --appendonly yes --appendfsync always
    restart: always
    volumes: ["counts:/data"]
    healthcheck: {test: [CMD, redis-cli, ping], interval: 5s}
volumes:
  pgdata:
  counts:
