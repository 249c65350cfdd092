# One proxy on SQLite. See docs/deployment.md for the secret that it needs.
services:
  contextengine:
    build: ../..
    image: contextengine
    pull_policy: build
    restart: unless-stopped
    stop_grace_period: 35s # longer than drain_timeout
    ports:
      - 127.0.0.1:8000:8000
    environment:
      CONTEXTENGINE_TOKEN_FILE: /run/secrets/token
      CONTEXTENGINE_ALLOWED_HOSTS: '["contextengine"]' # its name for the other services of this file
    secrets: [token]
    volumes:
      - ./config.json:/config/config.json:ro
      - data:/data

secrets:
  token:
    file: secrets/token

volumes:
  data:
