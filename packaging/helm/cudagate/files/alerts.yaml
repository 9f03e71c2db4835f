groups:
  - name: cudagate
    rules:
      - alert: CudagateDriverSick
        expr: cudagate_driver_sick == 1
        for: 5m
        labels: {severity: critical}
        annotations: {summary: "GPU containers cannot start on {{ $labels.node }}. See its CudaDriverProblem condition."}
      - alert: CudagateNotAttached
        expr: cudagate_attached == 0
        for: 5m
        labels: {severity: warning}
        annotations: {summary: "GPU containers start unchecked on {{ $labels.node }}."}
      - alert: CudagateUncheckedContainers
        expr: increase(cudagate_unchecked_containers_total[1h]) > 0
        labels: {severity: warning}
        annotations: {summary: "GPU containers started unchecked on {{ $labels.node }}. See the CudaUnchecked events."}
      - alert: CudagateStartsFail
        expr: increase(cudagate_starts_total{result="error"}[15m]) > 0
        labels: {severity: critical}
        annotations: {summary: "cudagate itself failed on {{ $labels.node }}. See the CudaFailed events."}
      - alert: CudagateRefusesOnNode
        expr: increase(cudagate_starts_total{mode="enforce", result="reject"}[15m]) > 2
        labels: {severity: warning}
        annotations: {summary: "A pod holds a GPU on {{ $labels.node }} and is refused there. See the CudaRefused events."}
      - alert: CudagatePodHasNoNode
        expr: increase(cudagate_pods_total{reason="CudaNoNode"}[15m]) > 0
        labels: {severity: info}
        annotations: {summary: "No node can run a pod. See the CudaNoNode events."}
      - alert: CudagateCannotFetch
        expr: increase(cudagate_fetch_failures_total[30m]) > 3
        labels: {severity: warning}
        annotations: {summary: "{{ $labels.node }} cannot take the site bundle or the compat image. See its agent's log."}
