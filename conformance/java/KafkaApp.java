import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.time.Duration;
import java.util.ArrayList;
import java.util.HashMap;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Future;
import org.apache.kafka.clients.consumer.KafkaConsumer;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringDeserializer;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Runs one Kafka client for each line of standard input, and prints ok or the name of its exception. A line has
 * tabs between its parts: send, consume or transact; the topic; how many records; then settings as NAME=VALUE.
 * A record's value is its number, padded to 200 digits.
 */
public class KafkaApp {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        for (String line; (line = in.readLine()) != null; ) {
            String[] parts = line.split("\t");
            Map<String, Object> config = new HashMap<>();
            for (int i = 3; i < parts.length; i++) {
                String[] pair = parts[i].split("=", 2);
                config.put(pair[0], pair[1]);
            }
            try {
                run(parts[0], parts[1], Integer.parseInt(parts[2]), config);
                System.out.println("ok");
            } catch (ExecutionException e) {
                System.out.println(e.getCause().getClass().getSimpleName());
            } catch (RuntimeException e) {
                System.out.println(e.getClass().getSimpleName());
            }
        }
    }

    static void run(String what, String topic, int count, Map<String, Object> config) throws Exception {
        if (what.equals("consume")) {
            try (var consumer = new KafkaConsumer<>(config, new StringDeserializer(), new StringDeserializer())) {
                consumer.subscribe(List.of(topic));
                consumer.poll(Duration.ofSeconds(20));
            }
            return;
        }
        try (var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer())) {
            if (what.equals("transact")) {
                producer.initTransactions();
            }
            List<Future<?>> receipts = new ArrayList<>();
            for (int i = 0; i < count; i++) {
                receipts.add(producer.send(new ProducerRecord<>(topic, String.format("%0200d", i))));
            }
            for (Future<?> receipt : receipts) {
                receipt.get();
            }
        }
    }
}
