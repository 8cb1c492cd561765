# The number of pods.
replicaCount: 1
tag: "1"
rate: 10000000
nested: {kept: default, removable: default}
