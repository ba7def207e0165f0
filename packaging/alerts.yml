groups:
  - name: iocsync
    rules:
      - alert: IocsyncAbsent
        # With several installs, the second half finds one that was scraped within the last day and is gone.
        expr: absent(iocsync_problems) or (max_over_time(iocsync_problems[1d]) unless iocsync_problems)
        for: 5m
        annotations:
          summary: "iocsync is not running, or cannot be scraped. Its lists stay in force, but are not updated."
      - alert: IocsyncStoreFailing
        expr: iocsync_store_up == 0
        for: 1m
        annotations:
          summary: "iocsync cannot write its state; the disk may be full."
      - alert: IocsyncSourceDown
        expr: iocsync_source_up == 0 and iocsync_source_paused == 0
        for: 30m
        annotations:
          summary: "Source {{ $labels.source }} is failing; see `iocsync status`."
      - alert: IocsyncFeedStale
        expr: >-
          time() - iocsync_source_last_success_timestamp_seconds > 3 * iocsync_source_interval_seconds + 600
          and iocsync_source_paused == 0
        for: 15m
        annotations:
          summary: "Source {{ $labels.source }} has missed three polls; see `iocsync status`."
      - alert: IocsyncChangesHeld
        expr: iocsync_source_held_removals + iocsync_source_held_additions + iocsync_source_held_regrades > 0
        annotations:
          summary: "The guard holds changes; see `iocsync approve {{ $labels.source }} --dry-run`."
      - alert: IocsyncSinkHeld
        expr: iocsync_sink_held == 1
        annotations:
          summary: "The guard holds a sink; see `iocsync approve sink:{{ $labels.sink }} --dry-run`."
      - alert: IocsyncNeedsAttention
        expr: iocsync_problems > 0
        for: 1h
        annotations:
          summary: "A problem has lasted an hour; see `iocsync status`."
      - alert: IocsyncListRepaired
        expr: increase(iocsync_list_repairs_total[1h]) > 0
        annotations:
          summary: "Something removed the list {{ $labels.sink }} from its device, and iocsync put it back; see `iocsync status`."
      - alert: IocsyncGap
        expr: iocsync_source_gaps > 0
        annotations:
          summary: "Source {{ $labels.source }} could not reach some rows; see `iocsync status`."
      - alert: IocsyncSinkLagging
        expr: (time() - iocsync_sink_lag_since_timestamp_seconds > 900 or iocsync_sink_up == 0) and iocsync_sink_paused == 0
        for: 5m
        annotations:
          summary: "Sink {{ $labels.sink }} is behind or failing; see `iocsync status`."
      - alert: IocsyncCreditsExhausted
        expr: iocsync_source_waiting_for_credits == 1
        for: 2h
        annotations:
          summary: "Source {{ $labels.source }} has no credits to poll with; something else may be using the key."
