name: image
on:
  push:
    branches: [main]
  pull_request:
permissions:
  contents: read

jobs:
  start:
    runs-on: ubuntu-latest
    timeout-minutes: 20
    strategy:
      matrix:
        deployment: [sidecar, replicas]
    defaults:
      run:
        shell: bash
        working-directory: configs/deploy
    env:
      COMPOSE_FILE: ${{ matrix.deployment }}.yaml
    steps:
      - uses: actions/checkout@v4
      - name: Build and start
        run: |
          mkdir -m 700 secrets
          openssl rand -hex 32 >secrets/token
          openssl rand -hex 32 >secrets/database_password
          docker compose up --wait
      - name: Refuse a stranger, and call a tool with the token
        run: |
          call() {
            curl --silent --retry 5 --retry-connrefused "$@" http://127.0.0.1:8000/v1/execute \
              --json '{"call": {"name": "time__get_current_time", "arguments": {"timezone": "Asia/Tokyo"}}}'
          }
          test "$(call --output /dev/null --write-out '%{http_code}')" = 401
          call --header "Authorization: Bearer $(cat secrets/token)" | grep '+09:00'
      - name: Run without root, with Node and uv
        run: |
          test "$(docker compose exec -T contextengine id -u)" = 1000
          docker compose exec -T contextengine sh -c 'npx --version && uvx --version'
      - name: Stop cleanly
        run: |
          docker compose stop contextengine
          test "$(docker compose ps --all --format '{{.ExitCode}}' contextengine | sort -u)" = 0
      - if: failure()
        run: docker compose logs
