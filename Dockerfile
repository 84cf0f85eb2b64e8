# mas-ctl with no agent in it. Mount a project at /agent, or copy one there in an image of your own.
FROM python:3.11-slim AS build
ARG EXTRAS=server,postgres,redis,temporal,memory,web,pdf
WORKDIR /source
COPY . .
RUN python -m venv /opt/mas \
    && /opt/mas/bin/pip install --no-cache-dir --constraint constraints.txt ".[${EXTRAS}]"

FROM python:3.11-slim
# git fetches libraries. bubblewrap is the sandbox of the `shell` tool, and also needs user namespaces: see docs/shell.md.
RUN apt-get update \
    && apt-get install -y --no-install-recommends bubblewrap git openssh-client \
    && rm -rf /var/lib/apt/lists/*
RUN useradd --create-home --uid 1000 mas
COPY --from=build /opt/mas /opt/mas
ENV PATH=/opt/mas/bin:$PATH \
    PYTHONUNBUFFERED=1
USER 1000
WORKDIR /agent
EXPOSE 8000
ENTRYPOINT ["mas-ctl"]
# For a stack, give the container the command: serve --stack NAME --host 0.0.0.0
CMD ["serve", ".", "--flavour", "prod", "--host", "0.0.0.0"]
