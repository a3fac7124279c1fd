# The Watchdog alerts by itself. These are for when it cannot, and for what it does not look at.
groups:
  - name: manyhands
    rules:
      - alert: ManyhandsIsDown
        expr: absent(manyhands_database_up == 1)
        for: 2m
        annotations:
          summary: No replica answers and reaches its database.
      - alert: ManyhandsWatchdogIsMissing
        expr: max(manyhands_watchdog_up) == 0
        for: 5m
        annotations:
          summary: No Watchdog is running.
      - alert: ManyhandsTurnsCallersAway
        expr: sum by (limit) (rate(manyhands_refused_total[5m])) > 1
        for: 10m
        annotations:
          summary: Callers keep going over the limit on {{ $labels.limit }}.
