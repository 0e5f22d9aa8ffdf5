# The same image as `cargo xtask image` writes, for those who build with Docker.
FROM rust:1.95-bookworm AS build
WORKDIR /source
COPY . .
RUN cargo xtask dist && mkdir -p /image/usr/local/bin && mkdir -m 1777 /image/tmp \
    && tar -xzf target/dist/*.tar.gz -C /image/usr/local/bin --strip-components 1 \
    --wildcards --no-wildcards-match-slash '*/towline' '*/helm'

FROM scratch
COPY --from=build /etc/ssl/certs/ca-certificates.crt /etc/ssl/certs/
COPY --from=build /image/ /
ENV PATH=/usr/local/bin
USER 65532:65532
ENTRYPOINT ["/usr/local/bin/towline"]
