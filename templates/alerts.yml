# Prometheus alert rules for slurm-gcp. Name this file under rule_files in prometheus.yml.
groups:
  - name: slurm-gcp
    rules:
      - alert: SlurmGcpMetricsMissing
        expr: absent(slurm_gcp_last_sync_timestamp_seconds)
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: Prometheus has no metrics from slurm-gcp.
          description: Check that node_exporter's textfile collector reads metrics_file.

      # A backup controller keeps the file of its last turn, so the newest one counts.
      - alert: SlurmGcpSyncNotRunning
        expr: time() - max by (slurm_cluster) (slurm_gcp_last_sync_timestamp_seconds) > 300
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: Sync is not running on {{ $labels.slurm_cluster }}, so VMs may leak.
          description: Check the timer that runs slurmsync.py.

      - alert: SlurmGcpSyncFailing
        expr: >-
          slurm_gcp_sync_problems > 0
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        for: 10m
        labels: {severity: critical}
        annotations:
          summary: Every sync on {{ $labels.slurm_cluster }} has had problems for 10 minutes.
          description: Run slurm-gcp status, and read slurmsync.log.

      - alert: SlurmGcpNodesetStopped
        expr: >-
          slurm_gcp_stopped{kind="boot_failures"} == 1
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        labels: {severity: critical}
        annotations:
          summary: Nodeset {{ $labels.nodeset }} is stopped, because its VMs do not boot.
          description: Run slurm-gcp why on one of its nodes. After the fix, run slurm-gcp reopen.

      - alert: SlurmGcpLaunchesRefused
        expr: >-
          sum by (slurm_cluster, nodeset)
          (increase(slurm_gcp_launches_total{cause="invalid"}[15m])) > 0
        labels: {severity: critical}
        annotations:
          summary: Compute Engine refuses the requests of nodeset {{ $labels.nodeset }}.
          description: Run slurm-gcp status for its words, and slurm-gcp doctor.

      - alert: SlurmGcpBootFailures
        expr: sum by (slurm_cluster, nodeset) (increase(slurm_gcp_boot_failures_total[30m])) > 2
        labels: {severity: warning}
        annotations:
          summary: VMs of nodeset {{ $labels.nodeset }} fail to boot.
          description: Run slurm-gcp why on one of its nodes for the saved console.

      # Each cooldown lapses for a moment before the next begins.
      - alert: SlurmGcpLongCooldown
        expr: >-
          max_over_time(slurm_gcp_cooldown_nodes[5m]) > 0
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        for: 30m
        labels: {severity: warning}
        annotations:
          summary: Launches in nodeset {{ $labels.nodeset }} have been failing for 30 minutes.
          description: Run slurm-gcp status. More zones, a fallback or more quota may help.

      - alert: SlurmGcpOrphans
        expr: >-
          slurm_gcp_orphans > 0
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: VMs that no node wants are not going away on {{ $labels.slurm_cluster }}.
          description: They may be costing money. Read slurmsync.log for why the deletes fail.

      - alert: SlurmGcpLimitNearlyFull
        expr: >-
          slurm_gcp_limit_used / slurm_gcp_limit_maximum >= 0.9
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        for: 1h
        labels: {severity: info}
        annotations:
          summary: "{{ $labels.limit }} has been nearly full for an hour."
          description: Jobs may be waiting for it. Run slurm-gcp forecast.

      - alert: SlurmGcpThrottled
        expr: >-
          sum by (slurm_cluster) (rate(slurm_gcp_api_throttles_total[10m]))
          / sum by (slurm_cluster) (rate(slurm_gcp_api_calls_total[10m])) > 0.1
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: Compute Engine rate-limits over a tenth of our calls.
          description: Look for other heavy users of the project's API quota.

      - alert: SlurmGcpBudgetNearlySpent
        expr: >-
          slurm_gcp_budget_warning == 1 and slurm_gcp_budget_spent < slurm_gcp_budget_amount
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        labels: {severity: warning}
        annotations:
          summary: Budget {{ $labels.budget }} has reached its warn_at.
          description: Run slurm-gcp budget. Once it is spent, its jobs get no cloud nodes.

      - alert: SlurmGcpBudgetSpent
        expr: >-
          slurm_gcp_budget_spent >= slurm_gcp_budget_amount
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        labels: {severity: warning}
        annotations:
          summary: Budget {{ $labels.budget }} is spent, and its jobs get no cloud nodes.
          description: They wait for its next period, or until its amount is raised.

      - alert: SlurmGcpPricesStale
        expr: >-
          time() - slurm_gcp_prices_timestamp_seconds > 3 * 86400
          and on (instance, slurm_cluster) time() - slurm_gcp_last_sync_timestamp_seconds < 300
        labels: {severity: warning}
        annotations:
          summary: Prices have not been fetched for three days on {{ $labels.slurm_cluster }}.
          description: Run slurm-gcp prices --update to see why.
