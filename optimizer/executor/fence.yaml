# The binding fence. It does nothing until a Move exists.
# A Move says: "in this namespace, pods with this name may be bound only to this node".
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: moves.kubeplace.dev
spec:
  group: kubeplace.dev
  scope: Namespaced
  names: {kind: Move, listKind: MoveList, plural: moves, singular: move}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      additionalPrinterColumns:
        - {name: Pod, type: string, jsonPath: .spec.podName}
        - {name: Prefix, type: string, jsonPath: .spec.namePrefix}
        - {name: Node, type: string, jsonPath: .spec.node}
        - {name: Hold, type: boolean, jsonPath: .spec.hold}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              # The scheduler's Binding has the pod's name, namespace and uid, but neither its
              # labels nor its owner. So a pod that does not exist yet can be matched only by name.
              properties:
                podName:
                  description: Exact name, for a StatefulSet pod or a pod that is already pending.
                  type: string
                  minLength: 1
                  maxLength: 253
                namePrefix:
                  description: >-
                    The first 58 characters of the pod's metadata.generateName. Matches names that
                    are this prefix and five more characters.
                  type: string
                  minLength: 1
                  maxLength: 58
                node:
                  description: The only node that matching pods may be bound to.
                  type: string
                  minLength: 1
                  maxLength: 253
                hold:
                  description: Matching pods may not be bound to any node.
                  type: boolean
                  enum: [true]
              x-kubernetes-validations:
                - rule: has(self.podName) != has(self.namePrefix)
                  message: set exactly one of podName and namePrefix
                - rule: has(self.node) != has(self.hold)
                  message: set exactly one of node and hold
                # The liveness probe below identifies a Move by uid, so a uid must mean one spec.
                - rule: self == oldSelf
                  message: spec is immutable
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: fence.kubeplace.dev
spec:
  # A broken fence must never stop scheduling. The price: the mover has to verify each landing.
  failurePolicy: Ignore
  paramKind: {apiVersion: kubeplace.dev/v1alpha1, kind: Move}
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/binding]}
      # Only for the liveness probe.
      - {apiGroups: [kubeplace.dev], apiVersions: [v1alpha1], operations: [CREATE], resources: [moves]}
  variables:
    - name: isBinding
      expression: request.kind.kind == 'Binding'
    # The length and the alphabet of generated suffixes keep the prefix "web-" from matching the
    # pods of a neighbour, such as "web-7d4b9c8f6-x2k4q", "web-0" or "web-api-0".
    - name: matches
      expression: >-
        has(params.spec.podName)
        ? object.metadata.name == params.spec.podName
        : object.metadata.name.startsWith(params.spec.namePrefix) &&
          object.metadata.name.substring(size(params.spec.namePrefix)).matches('^[a-z0-9]{5}$')
  validations:
    # The fence. The message shows in the pod's FailedScheduling event.
    - expression: >-
        !variables.isBinding || !variables.matches ||
        (has(params.spec.node) && dyn(object).target.name == params.spec.node)
      messageExpression: >-
        'kubeplace Move ' + params.metadata.name +
        (has(params.spec.node) ? ' allows only node ' + params.spec.node : ' holds this pod')
    # The liveness probe. Creating a Move a second time, as a dry run, is denied with the first
    # one's uid as soon as this policy sees it. That spares the mover the right to bind pods.
    - expression: >-
        variables.isBinding || !request.dryRun || object.metadata.name != params.metadata.name
      messageExpression: "'kubeplace fence is live: ' + string(dyn(params.metadata).uid)"
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: fence.kubeplace.dev
spec:
  policyName: fence.kubeplace.dev
  validationActions: [Deny]
  paramRef:
    # No namespace and an empty selector: every Move in the pod's own namespace must agree.
    selector: {}
    # No Move, no fence.
    parameterNotFoundAction: Allow
