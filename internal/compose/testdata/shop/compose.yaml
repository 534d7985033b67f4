name: shop
x-defaults: &defaults
  restart: unless-stopped
services:
  web:
    <<: *defaults
    image: nginx:1.27
    container_name: shop-web
    ports: ["8000:80", "127.0.0.1:5353:53/udp"]
    configs: [{source: site, target: /etc/nginx/conf.d/site.conf}]
    volumes: ["/srv/static:/static:ro"]
    depends_on:
      app: {condition: service_healthy}
  app:
    image: example.com/shop:${SHOP_TAG}
    entrypoint: []
    command: serve --name "the shop"
    env_file: app.env
    environment:
      MODE: production
      PRICE: $$5
      UNSET: ${SHOP_UNSET}
    networks: [default, back]
    links: ["cache:redis"]
    secrets: [key]
    healthcheck: {test: wget -q localhost, interval: 5s, retries: 2}
    deploy: {resources: {limits: {cpus: "0.1", memory: 64M}}}
    depends_on:
      migrate: {condition: service_completed_successfully}
      debug: {condition: service_started, required: false}
  migrate:
    image: example.com/shop:${SHOP_TAG:-latest}
    network_mode: none
  cache:
    image: redis
    networks: {back: {aliases: [store]}}
    volumes: ["data:/data"]
    tmpfs: ["/tmp:size=1m"]
    ulimits: {nofile: 4096}
    stop_grace_period: 3s
  metrics:
    image: example.com/metrics
    profiles: [metrics]
    network_mode: host
  debug:
    image: busybox
    profiles: [debug]
    privileged: true
networks:
  back: {internal: true}
volumes:
  data:
configs:
  site: {content: "server {}"}
secrets:
  key: {file: ./app.env}
