# The settings of kdumgr-helm. Put this file into /etc/kdumgr, or beside the program. A relative path starts from this file.
server: kdumgr.example:50051
server-ca: ca.crt
token-file: token
# With true, the server keeps the kubeconfig of each cluster, and checks the cluster and its releases with it.
monitor: false
