import java.io.BufferedReader;
import java.io.InputStreamReader;
import java.nio.charset.StandardCharsets;
import java.util.HexFormat;
import org.apache.activemq.artemis.api.core.ActiveMQException;
import org.apache.activemq.artemis.core.filter.impl.FilterImpl;
import org.apache.activemq.artemis.protocol.amqp.broker.AMQPStandardMessage;

/**
 * Applies the filter of Artemis's queues. Each line holds an AMQP message and a selector, both in hexadecimal, and is
 * answered by "true", "false" or "refused".
 */
public class ArtemisFilter {
    public static void main(String[] args) throws Exception {
        var in = new BufferedReader(new InputStreamReader(System.in, StandardCharsets.US_ASCII));
        var out = new StringBuilder();
        for (String line; (line = in.readLine()) != null; out.append('\n')) {
            String[] parts = line.split(" ");
            var message = new AMQPStandardMessage(0, HexFormat.of().parseHex(parts[0]), null);
            try {
                out.append(FilterImpl.createFilter(new String(HexFormat.of().parseHex(parts[1]), StandardCharsets.UTF_8)).match(message));
            } catch (ActiveMQException refused) {
                out.append("refused");
            }
        }
        System.out.print(out);
    }
}
