# OSM's LCM with kdumgr-helm beside its own Helm. docs/osm.md has the steps.
# docker build --build-arg LCM_IMAGE=<your LCM image> -t lcm-kdumgr deploy/osm
ARG KDUMGR_IMAGE=kdumgr
ARG LCM_IMAGE
FROM ${KDUMGR_IMAGE} AS kdumgr

FROM ${LCM_IMAGE}
COPY --from=kdumgr /usr/bin/kdumgr-helm /usr/local/bin/kdumgr-helm
