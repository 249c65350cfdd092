# contextengine as a sidecar. See docs/deployment.md.
FROM node:22-bookworm-slim AS node

FROM python:3.13-slim-bookworm AS build
WORKDIR /source
COPY . .
RUN scripts/install-image /opt/contextengine

FROM python:3.13-slim-bookworm
# tini reaps what downstream servers leave behind; git serves repositories and mcp-server-git.
RUN apt-get update && apt-get install -y --no-install-recommends git tini && rm -rf /var/lib/apt/lists/*
COPY --from=node /usr/local/bin/node /usr/local/bin/node
COPY --from=node /usr/local/lib/node_modules/npm /usr/local/lib/node_modules/npm
COPY --from=build /opt/contextengine /opt/contextengine
RUN ln -s ../lib/node_modules/npm/bin/npm-cli.js /usr/local/bin/npm \
    && ln -s ../lib/node_modules/npm/bin/npx-cli.js /usr/local/bin/npx \
    && useradd --uid 1000 --home-dir /data --create-home contextengine \
    && mkdir /config && echo '{"mcpServers": {}}' >/config/config.json

# The home folder is the volume, so npx and uvx download a server once.
ENV PATH=/opt/contextengine/bin:$PATH
ENV HF_HUB_CACHE=/opt/contextengine/models
ENV TIKTOKEN_CACHE_DIR=/opt/contextengine/vocabulary
ENV CONTEXTENGINE_CONFIG=/config/config.json
ENV CONTEXTENGINE_DATA_DIR=/data
USER 1000
WORKDIR /data
VOLUME /data
EXPOSE 8000
HEALTHCHECK --interval=10s --timeout=5s --start-period=30s CMD ["python", "-c", "import http.client as h; c = h.HTTPConnection('127.0.0.1', 8000); c.request('GET', '/health'); exit(c.getresponse().status != 200)"]
ENTRYPOINT ["tini", "--", "contextengine"]
CMD ["serve", "--http", "0.0.0.0:8000"]
