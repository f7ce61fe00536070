name: demo-quotes
data_dir: data # pending requests outlast a restart

endpoints:
  devices: {connect: "${MQTT_URL}"}
  jms: {connect: "${ARTEMIS_URL}"}

routes:
  quotes:
    from: devices:demo/quote/ask
    to: jms:demo.QUOTE.IN
    replies: demo.QUOTE.ANSWERS       # what the service sees as JMSReplyTo
    reply_to: ["demo/quote/answer/*"] # the response topics that askers may name
