# docker build -t weir:0.2.0 .
FROM rust:1.96.0-trixie AS build
RUN apt-get update && apt-get install -y --no-install-recommends clang llvm protobuf-compiler
WORKDIR /src
COPY . .
RUN make build && strip -o /host target/release/host

FROM debian:trixie-slim
RUN apt-get update && apt-get install -y --no-install-recommends ca-certificates tzdata tzdata-legacy \
    && rm -rf /var/lib/apt/lists/* \
    && useradd --uid 65532 weir && install -d -o weir /var/cache/weir /data && ln -s host /usr/local/bin/weir
COPY --from=build /host /usr/local/bin/host
USER 65532
WORKDIR /data
ENV WEIR_CACHE=/var/cache/weir
# Listing the connectors compiles each one into the cache, so that no container has to.
RUN host connector list
ENTRYPOINT ["host"]
