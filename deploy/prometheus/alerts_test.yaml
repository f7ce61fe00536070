# Run with: promtool test rules alerts_test.yaml
# Each alert is quiet at first, fires, and ends.
rule_files: [alerts.yaml]
tests:
  - name: CrossmqDown
    interval: 1m
    input_series:
      - {series: 'up{job="j",instance="i"}', values: 1 0x9 1x99}
      - {series: 'crossmq_build_info{job="j",instance="i"}', values: 1 stale}
      - {series: 'up{job="other",instance="o"}', values: 0x99}
    alert_rule_test:
      - {alertname: CrossmqDown, eval_time: 1m, exp_alerts: []}
      - alertname: CrossmqDown
        eval_time: 4m
        exp_alerts:
          - exp_labels: {job: j, instance: i, severity: critical}
            exp_annotations:
              summary: i does not answer
              description: Read its log. Messages wait at their sources and in its data directory.
      - {alertname: CrossmqDown, eval_time: 20m, exp_alerts: []}
  - name: CrossmqRouteHeld
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{route="r",state="held"}', values: 1x5 0x99}
    alert_rule_test:
      - {alertname: CrossmqRouteHeld, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqRouteHeld
        eval_time: 2m
        exp_alerts:
          - exp_labels: {route: r, state: held, severity: critical}
            exp_annotations:
              summary: Route r stands at a message that it cannot deliver
              description: crossmq status names the cause. Mend it, or give the route a dead_letter.
      - {alertname: CrossmqRouteHeld, eval_time: 9m, exp_alerts: []}
  - name: CrossmqRouteStopped
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{route="r",state="stopped"}', values: 1x5 0x99}
    alert_rule_test:
      - {alertname: CrossmqRouteStopped, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqRouteStopped
        eval_time: 2m
        exp_alerts:
          - exp_labels: {route: r, state: stopped, severity: critical}
            exp_annotations:
              summary: Route r has stopped
              description: crossmq status names the cause.
      - {alertname: CrossmqRouteStopped, eval_time: 9m, exp_alerts: []}
  - name: CrossmqSourceDown
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{route="r",state="source_down"}', values: 1x9 0x99}
    alert_rule_test:
      - {alertname: CrossmqSourceDown, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqSourceDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {route: r, state: source_down, severity: critical}
            exp_annotations:
              summary: Route r cannot reach its source
              description: crossmq status has the error. The route reconnects by itself.
      - {alertname: CrossmqSourceDown, eval_time: 12m, exp_alerts: []}
  - name: CrossmqTargetDown
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{route="r",state="target_down"}', values: 1x9 0x99}
    alert_rule_test:
      - {alertname: CrossmqTargetDown, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqTargetDown
        eval_time: 6m
        exp_alerts:
          - exp_labels: {route: r, state: target_down, severity: critical}
            exp_annotations:
              summary: Route r cannot reach a target
              description: crossmq status has the error. The route reconnects by itself.
      - {alertname: CrossmqTargetDown, eval_time: 12m, exp_alerts: []}
  - name: CrossmqRouteStalled
    interval: 1m
    input_series:
      - {series: 'crossmq_in_flight_age_seconds{route="r"}', values: 0+60x10 0x99}
      - {series: 'crossmq_route_state{route="r",state="running"}', values: 1x99}
      - {series: 'crossmq_in_flight_age_seconds{route="paused"}', values: 0+60x99}
      - {series: 'crossmq_route_state{route="paused",state="running"}', values: 0x99}
    alert_rule_test:
      - {alertname: CrossmqRouteStalled, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqRouteStalled
        eval_time: 8m
        exp_alerts:
          - exp_labels: {route: r, severity: critical}
            exp_annotations:
              summary: Route r has waited over 5 minutes for one message
              description: Its target is full or slow, or an exit hangs. crossmq tap shows how far messages get.
      - {alertname: CrossmqRouteStalled, eval_time: 12m, exp_alerts: []}
  - name: CrossmqNoActiveReplica
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{job="j",instance="a",route="r",state="standby"}', values: 1x9 0x99}
      - {series: 'crossmq_route_state{job="j",instance="b",route="r",state="standby"}', values: 1x99}
    alert_rule_test:
      - {alertname: CrossmqNoActiveReplica, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqNoActiveReplica
        eval_time: 6m
        exp_alerts:
          - exp_labels: {job: j, route: r, severity: critical}
            exp_annotations:
              summary: Route r is on standby in every replica
              description: Check that the replicas reach the Kafka cluster that elects among them.
      - {alertname: CrossmqNoActiveReplica, eval_time: 12m, exp_alerts: []}
  - name: CrossmqRoutePaused
    interval: 1m
    input_series:
      - {series: 'crossmq_route_state{route="r",state="paused"}', values: 1x70 0x99}
    alert_rule_test:
      - {alertname: CrossmqRoutePaused, eval_time: 59m, exp_alerts: []}
      - alertname: CrossmqRoutePaused
        eval_time: 61m
        exp_alerts:
          - exp_labels: {route: r, state: paused, severity: warning}
            exp_annotations:
              summary: Route r has been paused for an hour
              description: Resume it if that was not meant.
      - {alertname: CrossmqRoutePaused, eval_time: 75m, exp_alerts: []}
  - name: CrossmqLagGrowing
    interval: 1m
    input_series:
      - {series: 'crossmq_lag_messages{route="r"}', values: 20000+1000x20 0x99}
      - {series: 'crossmq_lag_messages{route="catching-up"}', values: 900000-1000x99}
    alert_rule_test:
      - {alertname: CrossmqLagGrowing, eval_time: 14m, exp_alerts: []}
      - alertname: CrossmqLagGrowing
        eval_time: 18m
        exp_alerts:
          - exp_labels: {route: r, severity: warning}
            exp_annotations:
              summary: Route r is falling behind its source
              description: Look at its latency and exit time, or add replicas.
      - {alertname: CrossmqLagGrowing, eval_time: 25m, exp_alerts: []}
  - name: CrossmqDeadLetters
    interval: 1m
    input_series:
      - {series: 'crossmq_dead_letters_total{route="r"}', values: 0 0 1x99}
    alert_rule_test:
      - {alertname: CrossmqDeadLetters, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqDeadLetters
        eval_time: 3m
        exp_alerts:
          - exp_labels: {route: r, severity: warning}
            exp_annotations:
              summary: Route r has made dead letters
              description: Each one carries its reason. Mend the cause and replay them.
      - {alertname: CrossmqDeadLetters, eval_time: 20m, exp_alerts: []}
  - name: CrossmqMessagesDropped
    interval: 1m
    input_series:
      - {series: 'crossmq_dropped_messages_total{route="r",reason="expired"}', values: 0 0 1x99}
    alert_rule_test:
      - {alertname: CrossmqMessagesDropped, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqMessagesDropped
        eval_time: 3m
        exp_alerts:
          - exp_labels: {route: r, reason: expired, severity: warning}
            exp_annotations:
              summary: Route r has dropped messages (expired)
              description: Its settings allow that. Change them if these messages matter.
      - {alertname: CrossmqMessagesDropped, eval_time: 20m, exp_alerts: []}
  - name: CrossmqBacklogOld
    interval: 1m
    input_series:
      - {series: 'crossmq_queue_age_seconds{route="r",role="backlog"}', values: 1000x9 0x99}
      - {series: 'crossmq_queue_age_seconds{role="dead_letter"}', values: 1000x99}
    alert_rule_test:
      - {alertname: CrossmqBacklogOld, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqBacklogOld
        eval_time: 6m
        exp_alerts:
          - exp_labels: {route: r, role: backlog, severity: warning}
            exp_annotations:
              summary: Route r has messages on disk that are over 15 minutes old
              description: Its target is down or too slow. They are safe while the quota lasts.
      - {alertname: CrossmqBacklogOld, eval_time: 12m, exp_alerts: []}
  - name: CrossmqQueueOrphaned
    interval: 1m
    input_series:
      - {series: 'crossmq_queue_messages{instance="i",role="orphaned"}', values: 3x19 0x99}
    alert_rule_test:
      - {alertname: CrossmqQueueOrphaned, eval_time: 14m, exp_alerts: []}
      - alertname: CrossmqQueueOrphaned
        eval_time: 16m
        exp_alerts:
          - exp_labels: {instance: i, role: orphaned, severity: warning}
            exp_annotations:
              summary: i holds messages for a route that is gone
              description: crossmq queue list names the queue. Replay it to a route.
      - {alertname: CrossmqQueueOrphaned, eval_time: 22m, exp_alerts: []}
  - name: CrossmqQueueDamaged
    interval: 1m
    input_series:
      - {series: 'crossmq_queue_damaged{instance="i"}', values: 0 1x4 0x99}
    alert_rule_test:
      - {alertname: CrossmqQueueDamaged, eval_time: 0m, exp_alerts: []}
      - alertname: CrossmqQueueDamaged
        eval_time: 2m
        exp_alerts:
          - exp_labels: {instance: i, severity: critical}
            exp_annotations:
              summary: i has a damaged disk queue
              description: crossmq queue list names it, and crossmq queue salvage mends it.
      - {alertname: CrossmqQueueDamaged, eval_time: 9m, exp_alerts: []}
  - name: CrossmqDiskUnhealthy
    interval: 1m
    input_series:
      - {series: 'crossmq_disk_healthy{instance="i"}', values: 0x5 1x99}
    alert_rule_test:
      - {alertname: CrossmqDiskUnhealthy, eval_time: 1m, exp_alerts: []}
      - alertname: CrossmqDiskUnhealthy
        eval_time: 3m
        exp_alerts:
          - exp_labels: {instance: i, severity: critical}
            exp_annotations:
              summary: The data directory of i refuses writes or hangs
              description: The log has the error. Check the free space and the device.
      - {alertname: CrossmqDiskUnhealthy, eval_time: 9m, exp_alerts: []}
  - name: CrossmqQuotaNearlyUsed
    interval: 1m
    input_series:
      - {series: 'crossmq_disk_used_bytes{instance="i"}', values: 81x9 79x99}
      - {series: 'crossmq_disk_quota_bytes{instance="i"}', values: 100x99}
    alert_rule_test:
      - {alertname: CrossmqQuotaNearlyUsed, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqQuotaNearlyUsed
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: i, severity: warning}
            exp_annotations:
              summary: i has used over 80% of its disk quota
              description: At the quota, sources wait. Drain or purge queues, or raise it.
      - {alertname: CrossmqQuotaNearlyUsed, eval_time: 12m, exp_alerts: []}
  - name: CrossmqReloadFailing
    interval: 1m
    input_series:
      - {series: 'crossmq_reload_failing{instance="i"}', values: 1x9 0x99}
    alert_rule_test:
      - {alertname: CrossmqReloadFailing, eval_time: 4m, exp_alerts: []}
      - alertname: CrossmqReloadFailing
        eval_time: 6m
        exp_alerts:
          - exp_labels: {instance: i, severity: warning}
            exp_annotations:
              summary: i runs an older configuration than its file holds
              description: crossmq status says why. A restart with that file may fail.
      - {alertname: CrossmqReloadFailing, eval_time: 12m, exp_alerts: []}
