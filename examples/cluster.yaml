# A small shop: 6 nodes in two zones and 20 pods, one of them pending.
#
#     kubeplace plan examples/cluster.yaml --config examples/scheduler.yaml
#
# Each of the four plugins of scheduler.yaml has a part to play. Add --disable NAME to see which:
#
#     CrossNodePreemption       db-1 can only start once builds on two nodes of its zone are gone
#     OndemandSpotBalancer      web wants half of its replicas on spot, and has none there
#     SocketQuadPlugin          the encoders and the caches slow each other down (--policy dense parts them)
#     NodeResourcesAllocatable  a pod costs a little more on a large node, so small ones fill up
#
# This is what `kubectl get -o yaml` prints, cut down to the fields that matter here.
# &name and *name are YAML's way to say "the same again".
apiVersion: v1
kind: List
items:
  # The nodes. Without the price annotation, prices come from --catalog or are estimated.
  - apiVersion: v1
    kind: Node
    metadata:
      name: a-large
      labels: {kubernetes.io/hostname: a-large, topology.kubernetes.io/zone: zone-a}
      annotations: {kubeplace/hourly-cost: "0.40"}
    status: &large {allocatable: {cpu: "8", memory: 32Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a-small
      labels: {kubernetes.io/hostname: a-small, topology.kubernetes.io/zone: zone-a}
      annotations: {kubeplace/hourly-cost: "0.22"}
    status: &small {allocatable: {cpu: "4", memory: 16Gi, pods: "110"}}
  - apiVersion: v1
    kind: Node
    metadata:
      name: a-spot
      labels: {kubernetes.io/hostname: a-spot, topology.kubernetes.io/zone: zone-a, karpenter.sh/capacity-type: spot}
      annotations: {kubeplace/hourly-cost: "0.08"}
    status: *small
  - apiVersion: v1
    kind: Node
    metadata:
      name: b-large
      labels: {kubernetes.io/hostname: b-large, topology.kubernetes.io/zone: zone-b}
      annotations: {kubeplace/hourly-cost: "0.40"}
    status: *large
  - apiVersion: v1
    kind: Node
    metadata:
      name: b-small
      labels: {kubernetes.io/hostname: b-small, topology.kubernetes.io/zone: zone-b}
      annotations: {kubeplace/hourly-cost: "0.22"}
    status: *small
  - apiVersion: v1
    kind: Node
    metadata:
      name: b-spot
      labels: {kubernetes.io/hostname: b-spot, topology.kubernetes.io/zone: zone-b, karpenter.sh/capacity-type: spot}
      annotations: {kubeplace/hourly-cost: "0.08"}
    status: *small

  # web: six replicas, spread over the zones. Half should be on spot, and two may be down at once.
  - apiVersion: apps/v1
    kind: Deployment
    metadata:
      name: web
      namespace: shop
      annotations: {kubeplace/spot-percent: "50", kubeplace/min-on-demand: "2"}
    spec:
      replicas: 6
      selector: &web-selector {matchLabels: {app: web}}
      template:
        metadata: {labels: {app: web}}
        spec: &web-spec
          containers: [{name: web, image: web, resources: {requests: {cpu: "1", memory: 2Gi}}}]
          topologySpreadConstraints:
            - maxSkew: 2
              topologyKey: topology.kubernetes.io/zone
              whenUnsatisfiable: DoNotSchedule
              labelSelector: *web-selector
  - apiVersion: policy/v1
    kind: PodDisruptionBudget
    metadata: {name: web, namespace: shop}
    spec: {maxUnavailable: 2, selector: *web-selector}
  - &pod
    apiVersion: v1
    kind: Pod
    metadata: &web
      name: web-1
      namespace: shop
      labels: {app: web}
      ownerReferences: [{kind: ReplicaSet, name: web-7d4b9, controller: true}]
    spec: {<<: *web-spec, nodeName: a-large}
    status: {phase: Running, conditions: [{type: Ready, status: "True"}]}
  - {<<: *pod, metadata: {<<: *web, name: web-2}, spec: {<<: *web-spec, nodeName: a-large}}
  - {<<: *pod, metadata: {<<: *web, name: web-3}, spec: {<<: *web-spec, nodeName: a-small}}
  - {<<: *pod, metadata: {<<: *web, name: web-4}, spec: {<<: *web-spec, nodeName: b-large}}
  - {<<: *pod, metadata: {<<: *web, name: web-5}, spec: {<<: *web-spec, nodeName: b-small}}
  - {<<: *pod, metadata: {<<: *web, name: web-6}, spec: {<<: *web-spec, nodeName: b-small}}

  # worker: six small replicas that may run anywhere.
  - <<: *pod
    metadata: &worker
      name: worker-1
      namespace: shop
      ownerReferences: [{kind: ReplicaSet, name: worker-5c8f6, controller: true}]
    spec: &worker-spec
      nodeName: a-large
      containers: [{name: worker, image: worker, resources: {requests: {cpu: 500m, memory: 2Gi}}}]
  - {<<: *pod, metadata: {<<: *worker, name: worker-2}, spec: {<<: *worker-spec, nodeName: a-large}}
  - {<<: *pod, metadata: {<<: *worker, name: worker-3}, spec: {<<: *worker-spec, nodeName: a-spot}}
  - {<<: *pod, metadata: {<<: *worker, name: worker-4}, spec: {<<: *worker-spec, nodeName: a-spot}}
  - {<<: *pod, metadata: {<<: *worker, name: worker-5}, spec: {<<: *worker-spec, nodeName: b-large}}
  - {<<: *pod, metadata: {<<: *worker, name: worker-6}, spec: {<<: *worker-spec, nodeName: b-spot}}

  # encoder and cache: the label `category` says how hard a pod presses on its node-mates.
  - <<: *pod
    metadata: &encoder
      name: encoder-1
      namespace: media
      labels: {category: catD}
      ownerReferences: [{kind: ReplicaSet, name: encoder-6b7c4, controller: true}]
    spec: &encoder-spec
      nodeName: a-spot
      containers: [{name: encoder, image: encoder, resources: {requests: {cpu: "1", memory: 2Gi}}}]
  - {<<: *pod, metadata: {<<: *encoder, name: encoder-2}, spec: {<<: *encoder-spec, nodeName: b-spot}}
  - <<: *pod
    metadata: &cache
      name: cache-1
      namespace: shop
      labels: {category: catB}
      ownerReferences: [{kind: ReplicaSet, name: cache-9f2d5, controller: true}]
    spec: &cache-spec
      nodeName: a-large
      containers: [{name: cache, image: cache, resources: {requests: {cpu: 500m, memory: 6Gi}}}]
  - {<<: *pod, metadata: {<<: *cache, name: cache-2}, spec: {<<: *cache-spec, nodeName: b-spot}}

  # build: a Job's pods are never moved, as they would lose their work, but they can be preempted.
  - <<: *pod
    metadata: &build
      name: build-1
      namespace: ci
      labels: {app: build}
      ownerReferences: [{kind: Job, name: build, controller: true}]
    spec: &build-spec
      nodeName: b-large
      priority: -10
      containers: [{name: build, image: build, resources: {requests: {cpu: "2", memory: 4Gi}}}]
  - {<<: *pod, metadata: {<<: *build, name: build-2}, spec: {<<: *build-spec, nodeName: b-spot}}

  # db: a high priority, never on spot, and in no zone with a build or with the other replica.
  - <<: *pod
    metadata: &db
      name: db-0
      namespace: shop
      labels: {app: db}
      annotations: {kubeplace/pinned: "true"} # the primary stays where it is
      ownerReferences: [{kind: StatefulSet, name: db, controller: true}]
    spec: &db-spec
      nodeName: a-large
      priority: 1000
      containers: [{name: db, image: db, resources: {requests: {cpu: "2", memory: 8Gi}}}]
      affinity:
        nodeAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            nodeSelectorTerms:
              - matchExpressions: [{key: karpenter.sh/capacity-type, operator: NotIn, values: [spot]}]
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: topology.kubernetes.io/zone
              namespaces: [ci, shop]
              labelSelector: {matchExpressions: [{key: app, operator: In, values: [build, db]}]}
  - <<: *pod
    metadata: {<<: *db, name: db-1, annotations: {}}
    spec: {<<: *db-spec, nodeName: null}
    status: {phase: Pending}
