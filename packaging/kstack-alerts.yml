# SPDX-License-Identifier: GPL-2.0-only OR MIT
# Prometheus rules for the metrics of `kstack watch`.
groups:
  - name: kstack
    rules:
      - alert: KernelStackNearlyFull
        expr: kstack_stack_left_bytes < ignoring (stack) group_left kstack_stack_size_bytes / 4
        labels:
          severity: warning
        annotations:
          summary: "A kernel {{ $labels.stack }} stack on {{ $labels.instance }} had only {{ $value }} bytes left."
          description: "Run `kstack report /var/lib/kstack/deepest-{{ $labels.stack }}` there to see what filled it."
      - alert: KernelStacksNotWatched
        expr: kstack_tracing == 0 or time() - kstack_updated_timestamp_seconds > 300
        for: 30m
        labels:
          severity: info
        annotations:
          summary: "kstack watch on {{ $labels.instance }} is not tracing, or cannot write its metrics."
      - alert: KernelStacksMissed
        expr: kstack_incomplete == 1
        labels:
          severity: info
        annotations:
          summary: "kstack watch on {{ $labels.instance }} may have missed a deep stack. Its log says why."
