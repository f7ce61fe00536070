name: demo-sidecar
data_dir: data
quota: 1GiB # when this much is waiting, the application waits too

endpoints:
  app: {listen: "mqtt://127.0.0.1:18830"}
  events: {connect: "${KAFKA_URL}"}

routes:
  readings:
    from: app:readings/#
    to: events:demo.readings
    store: true # acknowledge from our disk, and forward when Kafka is there
