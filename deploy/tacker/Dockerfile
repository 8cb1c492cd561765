# Tacker's conductor with kdumgr-helm as the first helm on its PATH. docs/tacker.md has the steps.
# docker build --build-arg CONDUCTOR_IMAGE=<your conductor image> -t conductor-kdumgr deploy/tacker
ARG KDUMGR_IMAGE=kdumgr
ARG CONDUCTOR_IMAGE
FROM ${KDUMGR_IMAGE} AS kdumgr

FROM ${CONDUCTOR_IMAGE}
COPY --from=kdumgr /usr/bin/kdumgr-helm /opt/kdumgr/bin/helm
ENV PATH=/opt/kdumgr/bin:$PATH
