# A small cluster that uses every field that is read.
apiVersion: v1
kind: List
items:
- {apiVersion: v1, kind: Namespace, metadata: {name: kube-system, uid: the-cluster}}
- {apiVersion: v1, kind: Namespace, metadata: {name: shop, labels: {team: sales}}}
- apiVersion: v1
  kind: Node
  metadata:
    name: n1
    labels: {kubernetes.io/hostname: n1, zone: a, generation: "6"}
    annotations: {kubeplace/hourly-cost: "0.192"}
  spec: {taints: [{key: pool, value: web, effect: NoSchedule}]}
  status:
    allocatable: {cpu: 3920m, memory: 16Gi, pods: "58"}
    conditions: [{type: Ready, status: "True"}]
- apiVersion: v1
  kind: Node
  metadata:
    name: n2
    labels: {kubernetes.io/hostname: n2, zone: a, generation: "7", karpenter.sh/capacity-type: spot}
  status: {capacity: {cpu: "8", memory: 32Gi, pods: "58"}}
- apiVersion: v1
  kind: Node
  metadata: {name: n3, deletionTimestamp: "2025-01-31T12:00:00Z"}
  spec: {unschedulable: true}
  status:
    allocatable: {cpu: "1", memory: 500m, pods: "8"}
    conditions: [{type: Ready, status: Unknown}]
- apiVersion: v1
  kind: Pod
  metadata:
    name: db-0
    namespace: shop
    uid: u1
    labels: {app: db, release: r1}
    ownerReferences: [{apiVersion: apps/v1, kind: StatefulSet, name: db, controller: true}]
  spec:
    nodeName: n1
    priority: 10
    nodeSelector: {zone: a}
    tolerations: [{key: pool, operator: Exists, effect: NoSchedule}]
    overhead: {cpu: 10m}
    initContainers: [{name: proxy, restartPolicy: Always, resources: {limits: {cpu: 100m}}}]
    containers:
    - name: db
      resources: {requests: {cpu: 500m, memory: 1Gi}}
      ports: [{containerPort: 5432, hostPort: 5432, protocol: TCP, hostIP: 127.0.0.1}]
    volumes:
    - {name: data, persistentVolumeClaim: {claimName: data-db-0}}
    - {name: shm, emptyDir: {medium: Memory}}
    affinity:
      nodeAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
          nodeSelectorTerms:
          - matchExpressions: [{key: generation, operator: Gt, values: ["5"]}]
            matchFields: [{key: metadata.name, operator: NotIn, values: [n3]}]
        preferredDuringSchedulingIgnoredDuringExecution:
        - {weight: 5, preference: {matchExpressions: [{key: zone, operator: Exists}]}}
      podAntiAffinity:
        requiredDuringSchedulingIgnoredDuringExecution:
        - topologyKey: kubernetes.io/hostname
          labelSelector: {matchLabels: {app: db}}
          namespaceSelector: {matchLabels: {team: sales}}
      podAffinity:
        preferredDuringSchedulingIgnoredDuringExecution:
        - weight: 50
          podAffinityTerm: {topologyKey: zone, namespaces: [shop], labelSelector: {}}
    topologySpreadConstraints:
    - topologyKey: zone
      maxSkew: 1
      minDomains: 1
      whenUnsatisfiable: DoNotSchedule
      nodeTaintsPolicy: Honor
      labelSelector: {matchLabels: {app: db}}
      matchLabelKeys: [release]
  status:
    phase: Running
    startTime: 2025-01-31T12:00:00Z
    conditions: [{type: Ready, status: "True"}]
    containerStatuses:
    - {name: db, resources: {requests: {cpu: 600m, memory: 1Gi}}, allocatedResources: {cpu: 600m}}
- apiVersion: apps/v1
  kind: StatefulSet
  metadata: {name: db, namespace: shop, uid: u2}
  spec:
    replicas: 1
    template: {metadata: {labels: {app: db}}, spec: {containers: [{name: db}]}}
    volumeClaimTemplates:
    - {metadata: {name: data}, spec: {storageClassName: disk, resources: {requests: {storage: 1Gi}}}}
  status: {replicas: 1}
- apiVersion: apps/v1
  kind: Deployment
  metadata:
    name: web
    namespace: shop
    annotations: {kubeplace/spot-percent: "50", kubeplace/min-on-demand: "1"}
  spec:
    replicas: 2
    template:
      metadata: {labels: {app: web}}
      spec:
        priorityClassName: high
        runtimeClassName: sandbox
        containers: [{name: web, resources: {limits: {memory: 1Gi}}}]
- apiVersion: autoscaling/v2
  kind: HorizontalPodAutoscaler
  metadata: {name: web, namespace: shop}
  spec: {scaleTargetRef: {kind: Deployment, name: web}, minReplicas: 1, maxReplicas: 5}
- {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass, metadata: {name: high}, value: 100}
- apiVersion: node.k8s.io/v1
  kind: RuntimeClass
  metadata: {name: sandbox}
  overhead: {podFixed: {memory: 1Gi}}
  scheduling: {nodeSelector: {zone: a}, tolerations: [{key: pool, value: web}]}
- apiVersion: v1
  kind: LimitRange
  metadata: {name: defaults, namespace: shop}
  spec: {limits: [{type: Container, defaultRequest: {cpu: 250m}}]}
- apiVersion: policy/v1
  kind: PodDisruptionBudget
  metadata: {name: db, namespace: shop, generation: 2}
  spec: {maxUnavailable: 25%, selector: {matchLabels: {app: db}}, unhealthyPodEvictionPolicy: AlwaysAllow}
  status: {disruptionsAllowed: 1, currentHealthy: 1, desiredHealthy: 0, observedGeneration: 2}
- apiVersion: v1
  kind: PersistentVolumeClaim
  metadata: {name: data-db-0, namespace: shop, annotations: {pv.kubernetes.io/bind-completed: "yes"}}
  spec:
    volumeName: pv-1
    storageClassName: disk
    accessModes: [ReadWriteOnce]
    resources: {requests: {storage: 1Gi}}
  status: {phase: Bound}
- apiVersion: v1
  kind: PersistentVolume
  metadata: {name: pv-1}
  spec:
    awsElasticBlockStore: {volumeID: "aws://a/vol-1"}
    capacity: {storage: 2Gi}
    claimRef: {namespace: shop, name: data-db-0}
    nodeAffinity: {required: {nodeSelectorTerms: [{matchExpressions: [{key: zone, operator: In, values: [a]}]}]}}
  status: {phase: Bound}
- apiVersion: storage.k8s.io/v1
  kind: StorageClass
  metadata: {name: disk, annotations: {storageclass.kubernetes.io/is-default-class: "true"}}
  provisioner: kubernetes.io/aws-ebs
  volumeBindingMode: WaitForFirstConsumer
  allowedTopologies: [{matchLabelExpressions: [{key: zone, values: [a]}]}]
- apiVersion: storage.k8s.io/v1
  kind: CSINode
  metadata: {name: n1}
  spec: {drivers: [{name: ebs.csi.aws.com, allocatable: {count: 25}}, {name: efs.csi.aws.com}]}
- {apiVersion: storage.k8s.io/v1, kind: CSIDriver, metadata: {name: ebs.csi.aws.com}, spec: {storageCapacity: true}}
- apiVersion: storage.k8s.io/v1
  kind: CSIStorageCapacity
  metadata: {name: zone-a, namespace: kube-system}
  storageClassName: disk
  nodeTopology: {matchLabels: {zone: a}}
  capacity: 100Gi
  maximumVolumeSize: 10Gi
- apiVersion: storage.k8s.io/v1
  kind: VolumeAttachment
  metadata: {name: va-1}
  spec: {nodeName: n1, attacher: ebs.csi.aws.com, source: {persistentVolumeName: pv-1}}
- {apiVersion: v1, kind: Secret, metadata: {name: password, namespace: shop}, data: {key: c2VjcmV0}}
