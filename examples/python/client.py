"""Installs a chart on a registered cluster, prints the addresses of the release's Services, and uninstalls the release.

Run these commands from the repository's root, with grpcio-tools installed:

    mkdir stubs
    python -m grpc_tools.protoc -Iproto --python_out=stubs --grpc_python_out=stubs proto/kdumgr/v1/*.proto
    PYTHONPATH=stubs python examples/python/client.py 127.0.0.1:50051 edge1 core nrf.tgz
"""

import json
import pathlib
import sys
import uuid

import grpc
from kdumgr.v1 import kdu_service_pb2 as kdu
from kdumgr.v1 import operation_service_pb2 as operation
from kdumgr.v1.kdu_service_pb2_grpc import KDUServiceStub
from kdumgr.v1.operation_service_pb2_grpc import OperationServiceStub

# Let gRPC retry a call when the server is unavailable. Retrying a change is safe because each change below has a request id.
RETRIES = {"methodConfig": [{"name": [{}], "retryPolicy": {
    "maxAttempts": 5, "initialBackoff": "1s", "maxBackoff": "8s", "backoffMultiplier": 2,
    "retryableStatusCodes": ["UNAVAILABLE"]}}]}
OPTIONS = [("grpc.service_config", json.dumps(RETRIES)), ("grpc.max_receive_message_length", 32 << 20)]


def main(server, cluster, namespace, chart):
    target = {"cluster_id": cluster, "namespace": namespace, "name": "north"}
    content = {"chart": {"archive": pathlib.Path(chart).read_bytes()}, "values": [{"set": "replicaCount=2"}]}
    with grpc.insecure_channel(server, OPTIONS) as channel:
        kdus = KDUServiceStub(channel)
        installed = kdus.Install(kdu.InstallRequest(**target, **content, request_id=str(uuid.uuid4())))
        print("installed revision", installed.instance.revision)

        for service in kdus.Status(kdu.StatusRequest(**target)).services:
            print("service", service.name, "at", service.cluster_ip)

        # A second install fails because the name is taken. With `async` the call returns immediately, so the error
        # is read from the operation. `async` is a keyword in Python and has to be passed through a dict.
        again = kdus.Install(kdu.InstallRequest(**target, **content, request_id=str(uuid.uuid4()), **{"async": True}))
        watch = operation.WatchOperationRequest(operation_id=again.operation.id)
        for update in OperationServiceStub(channel).WatchOperation(watch):
            if update.operation.HasField("error"):
                print("a second install fails with", update.operation.error.reason)

        kdus.Uninstall(kdu.UninstallRequest(**target, request_id=str(uuid.uuid4())))
        print("uninstalled")


if __name__ == "__main__":
    if len(sys.argv) != 5:
        sys.exit("usage: client.py SERVER CLUSTER NAMESPACE CHART.tgz")
    main(*sys.argv[1:])
