# ONAP's Kubernetes participant with kdumgr-helm in place of its Helm. docs/onap.md has the steps.
# docker build --build-arg PARTICIPANT_IMAGE=<your participant image> -t participant-kdumgr deploy/onap
ARG KDUMGR_IMAGE=kdumgr
ARG PARTICIPANT_IMAGE
FROM ${KDUMGR_IMAGE} AS kdumgr

FROM ${PARTICIPANT_IMAGE}
COPY --from=kdumgr /usr/bin/kdumgr-helm /usr/local/bin/helm
