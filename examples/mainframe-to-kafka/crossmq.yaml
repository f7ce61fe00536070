name: demo-payments
data_dir: data

endpoints:
  dumps: {connect: "file://../copybook"}
  events: {connect: "${KAFKA_URL}"}

routes:
  to-json:
    from: dumps:payments.dump
    to: events:demo.payments
    delivery: exactly_once
    convert:
      copybook: ../copybook/payment.cpy
      to: json
      redefines: {TRANSFER: BY-TRANSFER, CARD: BY-CARD} # the level-88 name that says which one a record holds
