<configuration xmlns="urn:activemq">
  <core xmlns="urn:activemq:core">
    <name>lab</name>
    <security-enabled>false</security-enabled>
    <jmx-management-enabled>false</jmx-management-enabled>
    <critical-analyzer>false</critical-analyzer>
    <max-disk-usage>-1</max-disk-usage>

    <journal-type>NIO</journal-type>
    <journal-datasync>false</journal-datasync>
    <journal-buffer-timeout>0</journal-buffer-timeout>
    <journal-directory>{{.Dir}}/data/artemis/journal</journal-directory>
    <bindings-directory>{{.Dir}}/data/artemis/bindings</bindings-directory>
    <paging-directory>{{.Dir}}/data/artemis/paging</paging-directory>
    <large-messages-directory>{{.Dir}}/data/artemis/large</large-messages-directory>

    {{- $tls := printf "sslEnabled=true;keyStoreType=PEM;keyStorePath=%s/tls/lab-broker.pem" .Dir}}
    {{- $idle := ""}}{{if .ForFaults}}{{$idle = ";amqpIdleTimeout=5000"}}{{end}}
    <acceptors>
      <acceptor name="amqp">tcp://{{addr .Artemis}}?protocols=AMQP{{$idle}}</acceptor>
      <acceptor name="amqps">tcp://{{addr .ArtemisTLS}}?protocols=AMQP;{{$tls}}</acceptor>
      <acceptor name="mutual">tcp://{{addr .ArtemisMTLS}}?protocols=AMQP{{$idle}};{{$tls}};needClientAuth=true;trustStoreType=PEM;trustStorePath={{.CA}}</acceptor>
      <acceptor name="ws">tcp://{{addr .MQTTWS}}?protocols=MQTT</acceptor>
      <acceptor name="wss">tcp://{{addr .MQTTWSS}}?protocols=MQTT;{{$tls}}</acceptor>
    </acceptors>

    <address-settings>
      <address-setting match="#">
        <default-address-routing-type>ANYCAST</default-address-routing-type>
        <default-queue-routing-type>ANYCAST</default-queue-routing-type>
        <auto-delete-queues>false</auto-delete-queues>
        <auto-delete-addresses>false</auto-delete-addresses>
        <max-delivery-attempts>-1</max-delivery-attempts>
        {{- if .ForFaults}}
        <default-exclusive-queue>true</default-exclusive-queue>
        <enable-ingress-timestamp>true</enable-ingress-timestamp>
        {{- end}}
      </address-setting>
    </address-settings>
  </core>
</configuration>
