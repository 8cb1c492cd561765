# Build from the repository's root: docker build -f deploy/Dockerfile -t kdumgr .
FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY cmd cmd
COPY compat/compat.go compat/
COPY compat/1/protos.binpb compat/1/
COPY internal internal
COPY proto proto
RUN CGO_ENABLED=0 go build -trimpath -o /out/ ./cmd/kdumgr ./cmd/kdumgr-helm && mkdir /out/data

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /out/kdumgr /usr/bin/kdumgr
# The images in deploy/osm, deploy/tacker and deploy/onap copy this program.
COPY --from=build /out/kdumgr-helm /usr/bin/kdumgr-helm
COPY --from=build --chown=65532:65532 /out/data /data
ENV KDUMGR_DATA_DIR=/data
USER 65532:65532
EXPOSE 50051 8080 9090
ENTRYPOINT ["/usr/bin/kdumgr"]
CMD ["serve"]
