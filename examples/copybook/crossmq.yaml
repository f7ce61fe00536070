# Turns the records in a queue's dump into JSON. For Kafka, connect `out` to kafka://HOST and name a topic.
name: payments
data_dir: data

endpoints:
  dumps: {connect: "file://."}
  out: {connect: "file://out"}

routes:
  to-json:
    from: dumps:payments.dump
    to: out:payments.jsonl
    convert:
      copybook: payment.cpy
      to: json
      redefines:
        TRANSFER: BY-TRANSFER
        CARD: BY-CARD
