import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.Map;
import org.apache.kafka.clients.producer.KafkaProducer;
import org.apache.kafka.clients.producer.ProducerRecord;
import org.apache.kafka.common.serialization.StringSerializer;

/**
 * Writes to Kafka in transactions. Each line of standard input is one of them: commit or abort, the topic, the
 * compression, and then its records as KEY=VALUE, all separated by spaces. The argument is the broker's address.
 */
public class KafkaWriter {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.UTF_8));
        Map<String, KafkaProducer<String, String>> producers = new HashMap<>();
        for (String line; (line = in.readLine()) != null; ) {
            String[] words = line.split(" ");
            var producer = producers.computeIfAbsent(words[1] + "-" + words[2], id -> open(args[0], id, words[2]));
            producer.beginTransaction();
            for (int i = 3; i < words.length; i++) {
                String[] pair = words[i].split("=", 2);
                producer.send(new ProducerRecord<>(words[1], pair[0], pair[1]));
            }
            producer.flush();
            if (words[0].equals("commit")) {
                producer.commitTransaction();
            } else {
                producer.abortTransaction();
            }
        }
        producers.values().forEach(KafkaProducer::close);
    }

    static KafkaProducer<String, String> open(String broker, String id, String compression) {
        Map<String, Object> config = Map.of(
                "bootstrap.servers", broker, "transactional.id", id, "compression.type", compression,
                "batch.size", 500_000, "linger.ms", 1000);
        var producer = new KafkaProducer<>(config, new StringSerializer(), new StringSerializer());
        producer.initTransactions();
        return producer;
    }
}
