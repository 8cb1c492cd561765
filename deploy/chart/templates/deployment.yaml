{{- $secrets := .Values.secrets }}
{{- if not (or .Values.insecure (and $secrets.tls .Values.policy)) }}
{{- fail "set secrets.tls and policy, or else insecure" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "kdumgr.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicaCount }}
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  selector:
    matchLabels:
      {{- include "kdumgr.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "kdumgr.selector" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      serviceAccountName: {{ include "kdumgr.name" . }}
      automountServiceAccountToken: false
      # With service links, a Service named kdumgr would add KDUMGR_* variables, which the server could mistake for its settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 15
      securityContext: {{ toJson .Values.podSecurityContext }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "kdumgr.selector" . | nindent 14 }}
      containers:
        - name: kdumgr
          image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion | toString) | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args:
            - serve
            - --listen=:50051
            - --http-listen=:8080
            {{- $service := include "kdumgr.name" . }}
            {{- $qualified := printf "%s.%s" $service .Release.Namespace }}
            - --http-allow-host={{ $service }},{{ $qualified }},{{ $qualified }}.svc,{{ $qualified }}.svc.cluster.local
            {{- range .Values.httpHosts }}
            - {{ printf "--http-allow-host=%s" . | quote }}
            {{- end }}
            - --metrics-listen=:9090
            {{- if $secrets.tls }}
            - --tls-cert=/etc/kdumgr/tls/tls.crt
            - --tls-key=/etc/kdumgr/tls/tls.key
            {{- end }}
            {{- if $secrets.clientCA }}
            - --tls-client-ca=/etc/kdumgr/clientca/ca.crt
            {{- end }}
            {{- if $secrets.keys }}
            - --key-file=/etc/kdumgr/keys/keys
            {{- end }}
            {{- if .Values.policy }}
            - --auth-file=/etc/kdumgr/policy/policy.yaml
            {{- end }}
            {{- if .Values.insecure }}
            - --insecure
            {{- end }}
            {{- range .Values.args }}
            - {{ quote . }}
            {{- end }}
          env:
            - name: KDUMGR_MONGO_URI
              valueFrom:
                secretKeyRef: {name: {{ required "set secrets.mongodb to a Secret whose key `uri` is MongoDB's" $secrets.mongodb | quote }}, key: uri}
            - name: KDUMGR_FILES
              valueFrom:
                secretKeyRef: {name: {{ quote $secrets.mongodb }}, key: files, optional: true}
            {{- range .Values.env }}
            - {{ toJson . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 50051}
            - {name: http, containerPort: 8080}
            - {name: metrics, containerPort: 9090}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 150
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            {{- range $use, $name := pick $secrets "tls" "clientCA" "keys" }}
            {{- if $name }}
            - {name: {{ lower $use }}, mountPath: /etc/kdumgr/{{ lower $use }}, readOnly: true}
            {{- end }}
            {{- end }}
            {{- if .Values.policy }}
            - {name: policy, mountPath: /etc/kdumgr/policy, readOnly: true}
            {{- end }}
            {{- range .Values.volumeMounts }}
            - {{ toJson . }}
            {{- end }}
      volumes:
        {{- range $use, $name := pick $secrets "tls" "clientCA" "keys" }}
        {{- if $name }}
        - {name: {{ lower $use }}, secret: {secretName: {{ quote $name }}, defaultMode: 0440}}
        {{- end }}
        {{- end }}
        {{- if .Values.policy }}
        - {name: policy, secret: {secretName: {{ include "kdumgr.name" . }}, defaultMode: 0440}}
        {{- end }}
        {{- range .Values.volumes }}
        - {{ toJson . }}
        {{- end }}
