# The brain. From the repository's root: docker build -f deploy/Dockerfile -t manyhands-brain .
FROM rust:1.95-bookworm AS build
WORKDIR /src
COPY . .
RUN SQLX_OFFLINE=true cargo build --release --locked -p manyhands-brain --features traces

FROM debian:bookworm-slim
RUN apt-get update \
    && apt-get install --yes --no-install-recommends ca-certificates curl tzdata \
    && rm -rf /var/lib/apt/lists/*
COPY --from=build /src/target/release/brain /usr/local/bin/brain
USER 65532:65532
ENV BRAIN_LISTEN=0.0.0.0:7700 BRAIN_LOG_FORMAT=json
EXPOSE 7700
ENTRYPOINT ["brain"]
CMD ["serve"]
