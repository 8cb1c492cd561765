# Runs kdumgr and MongoDB on one machine. The server has no TLS and no policy, so its ports are published on 127.0.0.1 only.
# Start it with: docker compose -f deploy/compose.yaml up
name: kdumgr
services:
  kdumgr:
    build: {context: .., dockerfile: deploy/Dockerfile}
    environment:
      KDUMGR_LISTEN: ":50051"
      KDUMGR_HTTP_LISTEN: ":8080"
      # Other containers reach the server by the name of this service.
      KDUMGR_HTTP_ALLOW_HOST: kdumgr
      KDUMGR_METRICS_LISTEN: ":9090"
      KDUMGR_INSECURE: "true"
      KDUMGR_MONGO_URI: mongodb://mongodb:27017/kdumgr
    ports: ["127.0.0.1:50051:50051", "127.0.0.1:8080:8080", "127.0.0.1:9090:9090"]
    networks: [default, store]
    depends_on:
      mongodb: {condition: service_healthy}
    read_only: true
    cap_drop: [ALL]
    restart: unless-stopped
    stop_grace_period: 15s
  mongodb:
    image: mongo:8.0
    volumes: ["records:/data/db"]
    networks: [store]
    healthcheck:
      test: [CMD, mongosh, --quiet, --eval, "db.runCommand('ping')"]
      interval: 5s
      start_period: 30s
    restart: unless-stopped
networks:
  store:
    internal: true
volumes:
  records:
