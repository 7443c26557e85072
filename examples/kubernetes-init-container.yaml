# The pod does not start unless its launch suits the stack that is really in the image.
# Build the image FROM AWS's, with: COPY nxpatch.pyz /opt/nxpatch.pyz
# The init container shares the server's image, arguments and variables, so they cannot drift.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: llm
spec:
  selector:
    matchLabels: {app: llm}
  template:
    metadata:
      labels: {app: llm}
    spec:
      nodeSelector:
        node.kubernetes.io/instance-type: inf2.8xlarge
      containers:
        - name: server
          image: &image registry.example.com/llm:vllm0.13.0-sdk2.28.0
          args: &launch
            - vllm
            - serve
            - meta-llama/Llama-3.2-1B-Instruct
            - --tensor-parallel-size=2
            - --max-model-len=2048
            - --max-num-seqs=4
            - --no-enable-prefix-caching
          env: &variables
            - {name: NEURON_COMPILED_ARTIFACTS, value: /compiled/llama}
          volumeMounts: &mounts
            - {name: compiled, mountPath: /compiled}
          resources:
            limits:
              aws.amazon.com/neuron: 1
      initContainers:
        - name: nxpatch
          image: *image
          command: [python, /opt/nxpatch.pyz, lint, --instance, inf2.8xlarge, --]
          args: *launch
          env: *variables
          volumeMounts: *mounts
      volumes:
        - name: compiled
          persistentVolumeClaim: {claimName: compiled}
