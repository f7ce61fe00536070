# Describe your bridge here, then: systemctl enable --now crossmq
# Only root and the service can read this folder, so it may hold passwords and keys.
# See /usr/share/doc/crossmq/configuration.md.
name: crossmq # client ids and consumer groups derive from it, so choose it once
data_dir: /var/lib/crossmq
admin: 127.0.0.1:9414

endpoints:
  orders: {connect: "amqps://broker.example", user: app, password: change-me}
  events: {connect: "kafkas://kafka.example"}

routes:
  orders-to-kafka:
    from: orders:ORDERS.IN
    to: events:orders
