groups:
  - name: iocsync
    rules:
      - alert: IocsyncFeedStale
        expr: time() - iocsync_source_last_success_timestamp_seconds > 3 * iocsync_source_interval_seconds + 600
        for: 15m
        annotations:
          summary: "Source {{ $labels.source }} has missed three polls; see `iocsync status`."
      - alert: IocsyncChangesHeld
        expr: iocsync_source_held_removals + iocsync_source_held_additions > 0
        annotations:
          summary: "The guard holds changes; see `iocsync approve {{ $labels.source }} --dry-run`."
      - alert: IocsyncGap
        expr: iocsync_source_gaps > 0
        annotations:
          summary: "Source {{ $labels.source }} could not reach some rows; see `iocsync status`."
      - alert: IocsyncSinkLagging
        expr: time() - iocsync_sink_lag_since_timestamp_seconds > 900 or iocsync_sink_up == 0
        for: 5m
        annotations:
          summary: "Sink {{ $labels.sink }} is behind or failing; see `iocsync status`."
      - alert: IocsyncCreditsExhausted
        expr: iocsync_source_waiting_for_credits == 1
        for: 2h
        annotations:
          summary: "Source {{ $labels.source }} has no credits to poll with; something else may be using the key."
