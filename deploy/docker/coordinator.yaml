# A coordinator with PostgreSQL. docs/deployment.md has the steps.
services:
  coordinator:
    image: fedct:cpu
    build: { context: ../.., dockerfile: deploy/docker/Dockerfile, target: cpu }
    command: [server, start]
    environment:
      FEDCT_DATABASE_URL: postgresql://fedct@database/fedct
      PGPASSWORD: "${DATABASE_PASSWORD:?Set it in .env}"
    ports:
      - "8443:8443"
      - "${DASHBOARD_ADDRESS:-127.0.0.1}:8080:8080"
    volumes: ["coordinator:/var/lib/fedct"]
    networks: [default, storage]
    depends_on:
      database: { condition: service_healthy }
    healthcheck:
      test: [CMD, python, -c, "import httpx; httpx.get('https://127.0.0.1:8080/health', verify=False).raise_for_status()"]
      start_period: 60s
    restart: unless-stopped
    init: true
    read_only: true
    tmpfs: [/tmp]
    cap_drop: [ALL]
    security_opt: ["no-new-privileges:true"]

  database:
    image: postgres:17
    environment:
      POSTGRES_USER: fedct
      POSTGRES_PASSWORD: "${DATABASE_PASSWORD:?Set it in .env}"
    volumes: ["database:/var/lib/postgresql/data"]
    networks: [storage]
    healthcheck:
      test: [CMD, pg_isready, --host, 127.0.0.1, --username, fedct]
      interval: 5s
    restart: unless-stopped
    security_opt: ["no-new-privileges:true"]

networks:
  storage: { internal: true }

volumes:
  coordinator:
  database:
