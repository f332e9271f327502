# From the repository's root: docker build -f deploy/Dockerfile -t weft .
FROM golang:1.26-bookworm AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -ldflags '-s -w' -o /programs/ ./cmd/... && mkdir -p /folders/cache

FROM scratch
# The coordinator needs the certificates to download models.
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /programs/ /usr/local/bin/
COPY --from=build --chown=65532:65532 /folders/ /
USER 65532:65532
ENV PATH=/usr/local/bin HF_HOME=/cache/huggingface
# This user has no home, and a worker that is given no key must store one.
ENV XDG_CONFIG_HOME=/cache/config
ENV WEFT_CACHE_DIR=/cache/weft WEFT_HTTP=127.0.0.1:7421
VOLUME /cache
EXPOSE 7420/udp
HEALTHCHECK --interval=10s --timeout=6s --start-period=60s CMD ["/usr/local/bin/worker", "health"]
ENTRYPOINT ["/usr/local/bin/worker"]
