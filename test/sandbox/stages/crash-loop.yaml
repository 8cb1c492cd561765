# A kwok stage: a pod whose first image has the tag "crashes" stays in CrashLoopBackOff.
apiVersion: kwok.x-k8s.io/v1alpha1
kind: Stage
metadata: {name: pod-crash-loops}
spec:
  resourceRef: {apiGroup: v1, kind: Pod}
  selector:
    matchExpressions:
    - {key: .metadata.deletionTimestamp, operator: DoesNotExist}
    - {key: .status.phase, operator: In, values: [Pending]}
    - {key: '.spec.containers[0].image | endswith(":crashes")', operator: In, values: ["true"]}
  weight: 1000000
  next:
    statusTemplate: |
      phase: Running
      containerStatuses:
      {{ range .spec.containers }}
      - name: {{ .name | Quote }}
        image: {{ .image | Quote }}
        ready: false
        restartCount: 4
        state: {waiting: {reason: CrashLoopBackOff, message: "back-off 1m20s restarting failed container"}}
        lastState: {terminated: {exitCode: 1, reason: Error, message: "no NRF answers"}}
      {{ end }}
