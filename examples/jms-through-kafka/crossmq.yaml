name: demo-orders

endpoints:
  jms: {connect: "${ARTEMIS_URL}"}
  events: {connect: "${KAFKA_URL}"}

routes:
  to-kafka:
    from: jms:demo.ORDERS.IN
    to: events:demo.orders
    key: ${field:JMSXGroupID} # a JMS group keeps to one partition
    dead_letter: jms:demo.ORDERS.DEAD
  to-jms:
    from: events:demo.orders
    to: jms:demo.ORDERS.OUT
    remove: ["@key"]
    dead_letter: jms:demo.ORDERS.DEAD
