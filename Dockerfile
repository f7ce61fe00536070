FROM golang:1.26 AS build
WORKDIR /src
COPY go.mod go.sum ./
RUN go mod download
COPY . .
RUN CGO_ENABLED=0 go build -trimpath -tags grpcnotrace -ldflags '-s -w' -o /image/usr/bin/crossmq ./cmd/crossmq
RUN install -D -m 0644 /etc/ssl/certs/ca-certificates.crt /image/etc/ssl/certs/ca-certificates.crt
RUN install -D -m 0644 -t /image/usr/share/doc/crossmq LICENSE NOTICE
# A tmpfs belongs to root and takes the mode of the folder under it, so /tmp must be open to all.
RUN mkdir -p /writable/tmp /writable/var/lib/crossmq && chmod 1777 /writable/tmp

FROM scratch
COPY --from=build /image /
COPY --from=build --chown=65532:65532 /writable /
USER 65532:65532
ENV PATH=/usr/bin
ENTRYPOINT ["/usr/bin/crossmq"]
CMD ["run", "-c", "/etc/crossmq/crossmq.yaml"]
