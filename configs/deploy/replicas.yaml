# Identical replicas on PostgreSQL, behind nginx. See docs/deployment.md for the secrets that it needs.
services:
  database:
    image: pgvector/pgvector:pg18
    restart: unless-stopped
    environment:
      POSTGRES_USER: contextengine
      POSTGRES_PASSWORD_FILE: /run/secrets/database_password
    secrets: [database_password]
    volumes:
      - database:/var/lib/postgresql
    healthcheck:
      test: [CMD, pg_isready, --host=127.0.0.1, --username=contextengine]
      interval: 2s
      retries: 30

  contextengine:
    build: ../..
    image: contextengine
    pull_policy: build
    restart: unless-stopped
    stop_grace_period: 35s # longer than drain_timeout
    deploy:
      replicas: 2
    depends_on:
      database: {condition: service_healthy}
    environment:
      # $$ keeps Compose from reading the reference; the proxy does.
      CONTEXTENGINE_DATABASE: postgresql://contextengine:$${file:/run/secrets/database_password}@database/contextengine
      CONTEXTENGINE_EXPOSURE: stable # so that any replica can answer any client
      CONTEXTENGINE_TOKEN_FILE: /run/secrets/token
    secrets: [database_password, token]
    volumes:
      - ./config.json:/config/config.json:ro

  balancer:
    image: nginx:1.28-alpine
    restart: unless-stopped
    depends_on:
      contextengine: {condition: service_healthy, restart: true}
    ports:
      - 127.0.0.1:8000:8000
    volumes:
      - ./nginx.conf:/etc/nginx/conf.d/default.conf:ro

secrets:
  database_password:
    file: secrets/database_password
  token:
    file: secrets/token

volumes:
  database:
