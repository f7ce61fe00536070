import static java.nio.charset.StandardCharsets.UTF_8;

import com.google.gson.JsonObject;
import java.time.Duration;
import java.util.ArrayList;
import java.util.List;
import java.util.Map;
import java.util.TreeMap;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.TopicPartition;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/** An ordinary Kafka application whose keys, values and headers are text, driven through LineServer. */
public class KafkaPeer {
    static class View {
        String key;
        String value;
        Map<String, String> headers = new TreeMap<>();
    }

    public static void main(String[] args) throws Exception {
        LineServer.serve(KafkaPeer::handle);
    }

    static Object handle(String op, JsonObject request) throws Exception {
        Map<String, Object> config = Map.of("bootstrap.servers", request.get("url").getAsString());
        String topic = request.get("address").getAsString();
        if (op.equals("send")) {
            send(config, topic, LineServer.JSON.fromJson(request.get("messages"), View[].class));
            return null;
        }
        return receive(Map.of("bootstrap.servers", config.get("bootstrap.servers"), "isolation.level", "read_committed"), topic, request.get("count").getAsInt());
    }

    static void send(Map<String, Object> config, String topic, View[] views) throws Exception {
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            List<Future<?>> receipts = new ArrayList<>();
            for (View view : views) {
                var record = new ProducerRecord<>(topic, view.key, view.value);
                view.headers.forEach((name, value) -> record.headers().add(name, value.getBytes(UTF_8)));
                receipts.add(producer.send(record));
            }
            for (Future<?> receipt : receipts) {
                receipt.get();
            }
        }
    }

    /** Reads every partition's committed records from its start, outside any group. */
    static List<View> receive(Map<String, Object> config, String topic, int count) {
        try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
            var partitions = consumer.partitionsFor(topic).stream().map(p -> new TopicPartition(topic, p.partition())).toList();
            consumer.assign(partitions);
            consumer.seekToBeginning(partitions);
            List<View> views = new ArrayList<>();
            long deadline = System.currentTimeMillis() + LineServer.PATIENCE;
            while (views.size() < count && System.currentTimeMillis() < deadline) {
                for (var record : consumer.poll(Duration.ofSeconds(1))) {
                    View view = new View();
                    view.key = record.key();
                    view.value = record.value();
                    record.headers().forEach(h -> view.headers.put(h.key(), h.value() == null ? null : new String(h.value(), UTF_8)));
                    views.add(view);
                }
            }
            return views;
        }
    }
}
