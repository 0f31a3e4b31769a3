# quorate and two instances on one host. Tokens cross Compose's own network in clear, so the admin
# address is published on loopback only.
name: quorate

services:
  quorate:
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: quorate }
    command:
      - serve
      - --data-dir=/var/lib/quorate
      - --listen=0.0.0.0:8080
      - --admin=0.0.0.0:9080
      - --allow-cleartext
      - --name=quorate
      - --route=checkout
    ports: ["8080:8080", "127.0.0.1:9080:9080"]
    volumes: ["quorate:/var/lib/quorate"]
    healthcheck:
      test: [CMD, curl, -fs, "http://127.0.0.1:9080/readyz"]
      interval: 5s
    stop_grace_period: 30s
    restart: unless-stopped
    cap_drop: [ALL]

  web-a: &instance
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: app }
    command:
      - agent
      - checkout
      - --name=web-a
      - --zone=a
      - --advertise=web-a:7001
      - --listen=0.0.0.0:7001
      - --data-dir=/var/lib/quorate
      - --
      - sh
      - -c
      # Your application. This one serves the bundle's files.
      - &app exec python3 -m http.server "$$PORT" -b 127.0.0.1 -d "$$QUORATE_CONFIG_DIR"
    environment:
      QUORATE_URL: http://quorate:9080
      QUORATE_ALLOW_CLEARTEXT: "true"
      QUORATE_TOKEN: ${INSTANCE_TOKEN:-}
    volumes: ["web-a:/var/lib/quorate"]
    depends_on: [quorate]
    init: true
    stop_grace_period: 1m
    restart: unless-stopped
    cap_drop: [ALL]

  web-b:
    <<: *instance
    command:
      - agent
      - checkout
      - --name=web-b
      - --zone=b
      - --advertise=web-b:7001
      - --listen=0.0.0.0:7001
      - --data-dir=/var/lib/quorate
      - --
      - sh
      - -c
      - *app
    volumes: ["web-b:/var/lib/quorate"]

volumes:
  quorate:
  web-a:
  web-b:
