# Two workers and a coordinator on one host. docs/guides/service.md has the commands.
name: weft

x-common: &common
  build:
    context: ..
    dockerfile: deploy/Dockerfile
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  secrets: [cluster-key]

services:
  worker:
    <<: *common
    deploy:
      replicas: 2
    environment:
      WEFT_KEY_FILE: /run/secrets/cluster-key
      # The service's name resolves to every replica.
      WEFT_JOIN: worker
      WEFT_MDNS: "false"
      WEFT_HTTP: ":7421"
      WEFT_DRAIN_TIMEOUT: 60s
    stop_grace_period: 75s
    restart: unless-stopped
    volumes: ["weights:/cache"]

  coordinator:
    <<: *common
    profiles: [tools]
    entrypoint: [/usr/local/bin/coordinator]
    environment:
      WEFT_KEY_FILE: /run/secrets/cluster-key
      WEFT_JOIN: worker
    healthcheck:
      disable: true
    depends_on:
      worker:
        condition: service_healthy
    volumes: ["models:/cache"]

secrets:
  cluster-key:
    file: secrets/cluster.key

volumes:
  weights:
  models:
