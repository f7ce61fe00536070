name: demo-partner
data_dir: data # what an exit rejects goes to local:dead-letters, never to a broker

endpoints:
  jms: {connect: "${ARTEMIS_URL}"}

exits:
  types: {command: [./channel-exit], data: "payment, refund"} # MSGEXIT and MSGDATA

routes:
  partner-to-hq:
    from: jms:demo.PARTNER.IN
    to: jms:demo.PAY.IN
    exits: [types]
