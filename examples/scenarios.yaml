# kubeplace sweep examples/scenarios.yaml --plot sweep.svg
apiVersion: kubeplace/v1
kind: Scenarios
defaults:
  timeLimit: 10
scenarios:
  - name: shop
    command: capacity
    inputs: [workloads.yaml]
    options: {catalog: catalog.csv, zones: [a, b, c]}
    grid:
      scale: [1, 2]
      survive: [none, node, zone]
  - name: today
    command: plan
    inputs: [cluster.yaml]
    grid:
      maxMoves: [0, 2, null]
