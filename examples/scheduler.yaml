# A kube-scheduler configuration, as a cluster that ran these four plugins would have it.
# kubeplace reads which plugins are on, their weights and their arguments.
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
profiles:
  - schedulerName: default-scheduler
    plugins:
      filter:
        enabled:
          - name: OndemandSpotBalancer # holds each workload to its kubeplace/spot-percent
          - name: SocketQuadPlugin # keeps apart pods that slow each other down
      postFilter:
        enabled:
          - name: CrossNodePreemption # evicts on any nodes for a pod of higher priority
      score:
        enabled:
          - name: NodeResourcesAllocatable # prefers nodes by size
          - name: OndemandSpotBalancer
          - name: SocketQuadPlugin
    pluginConfig:
      - name: NodeResourcesAllocatable
        args:
          mode: Least # small nodes first, which keeps room on the large ones for large pods
