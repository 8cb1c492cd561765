# A kwok stage: a pod that is being deleted stops at once.
# The API server itself removes a pod that has no grace period, such as one that has ended. kwok's own stage would delete that
# pod again, by its name alone, and so could delete a new pod that has taken the name.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-stops}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: '.metadata.deletionGracePeriodSeconds > 0', operator: In, values: ["true"]}
  next: {delete: true}
