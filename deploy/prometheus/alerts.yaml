# Alert rules for crossmq. Add this file to rule_files in prometheus.yml.
groups:
  - name: crossmq
    rules:
      - alert: CrossmqDown
        expr: up == 0 and on (job, instance) max_over_time(crossmq_build_info[1d])
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} does not answer"
          description: Read its log. Messages wait at their sources and in its data directory.
      - alert: CrossmqRouteHeld
        expr: crossmq_route_state{state="held"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} stands at a message that it cannot deliver"
          description: crossmq status names the cause. Mend it, or give the route a dead_letter.
      - alert: CrossmqRouteStopped
        expr: crossmq_route_state{state="stopped"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} has stopped"
          description: crossmq status names the cause.
      - alert: CrossmqSourceDown
        expr: crossmq_route_state{state="source_down"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} cannot reach its source"
          description: crossmq status has the error. The route reconnects by itself.
      - alert: CrossmqTargetDown
        expr: crossmq_route_state{state="target_down"} == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} cannot reach a target"
          description: crossmq status has the error. The route reconnects by itself.
      - alert: CrossmqRouteStalled
        expr: crossmq_in_flight_age_seconds > 300 and ignoring (state) crossmq_route_state{state="running"} == 1
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} has waited over 5 minutes for one message"
          description: Its target is full or slow, or an exit hangs. crossmq tap shows how far messages get.
      - alert: CrossmqNoActiveReplica
        expr: min by (job, route) (crossmq_route_state{state="standby"}) == 1
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Route {{ $labels.route }} is on standby in every replica"
          description: Check that the replicas reach the Kafka cluster that elects among them.
      - alert: CrossmqRoutePaused
        expr: crossmq_route_state{state="paused"} == 1
        for: 60m
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has been paused for an hour"
          description: Resume it if that was not meant.
      - alert: CrossmqLagGrowing
        expr: crossmq_lag_messages > 10000 and deriv(crossmq_lag_messages[10m]) > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} is falling behind its source"
          description: Look at its latency and exit time, or add replicas.
      - alert: CrossmqDeadLetters
        expr: increase(crossmq_dead_letters_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has made dead letters"
          description: Each one carries its reason. Mend the cause and replay them.
      - alert: CrossmqMessagesDropped
        expr: increase(crossmq_dropped_messages_total[10m]) > 0
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has dropped messages ({{ $labels.reason }})"
          description: Its settings allow that. Change them if these messages matter.
      - alert: CrossmqBacklogOld
        expr: crossmq_queue_age_seconds{role="backlog"} > 900
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "Route {{ $labels.route }} has messages on disk that are over 15 minutes old"
          description: Its target is down or too slow. They are safe while the quota lasts.
      - alert: CrossmqQueueOrphaned
        expr: crossmq_queue_messages{role="orphaned"} > 0
        for: 15m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds messages for a route that is gone"
          description: crossmq queue list names the queue. Replay it to a route.
      - alert: CrossmqQueueDamaged
        expr: crossmq_queue_damaged == 1
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has a damaged disk queue"
          description: crossmq queue list names it, and crossmq queue salvage mends it.
      - alert: CrossmqDiskUnhealthy
        expr: crossmq_disk_healthy == 0
        for: 2m
        labels: {severity: critical}
        annotations:
          summary: "The data directory of {{ $labels.instance }} refuses writes or hangs"
          description: The log has the error. Check the free space and the device.
      - alert: CrossmqQuotaNearlyUsed
        expr: crossmq_disk_used_bytes / crossmq_disk_quota_bytes > 0.8
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} has used over 80% of its disk quota"
          description: At the quota, sources wait. Drain or purge queues, or raise it.
      - alert: CrossmqReloadFailing
        expr: crossmq_reload_failing == 1
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} runs an older configuration than its file holds"
          description: crossmq status says why. A restart with that file may fail.
