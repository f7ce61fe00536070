import jakarta.jms.Connection;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.Message;
import jakarta.jms.MessageProducer;
import jakarta.jms.Session;
import java.nio.charset.StandardCharsets;
import java.util.HashMap;
import java.util.LinkedHashMap;
import java.util.Map;
import org.apache.qpid.jms.JmsConnectionFactory;

/**
 * A Qpid JMS requester or responder: "ask URL QUEUE COUNT" or "answer URL QUEUE COUNT". A request whose body ends in
 * "id" is answered under its message id, and any other under its correlation id.
 */
public class JmsTalk {
    public static void main(String[] args) throws Exception {
        try (Connection connection = new JmsConnectionFactory(args[1] + "?jms.forceAsyncSend=true").createConnection()) {
            connection.start();
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            if (args[0].equals("ask")) {
                ask(session, args[2], Integer.parseInt(args[3]));
            } else {
                answer(session, args[2], Integer.parseInt(args[3]));
            }
        }
    }

    /** Two askers use the same correlation ids: one has a temporary queue, and one a named one. */
    static void ask(Session session, String queue, int count) throws JMSException {
        MessageProducer producer = session.createProducer(session.createQueue(queue));
        Map<Destination, Map<String, String>> awaited = new LinkedHashMap<>();
        for (Destination replyTo : new Destination[] {session.createTemporaryQueue(), session.createQueue(queue + ".answers")}) {
            Map<String, String> ids = new HashMap<>();
            awaited.put(replyTo, ids);
            for (int n = 0; n < count / 2; n++) {
                String body = awaited.size() + " " + n + (n % 2 == 0 ? " id" : " correlation");
                Message request = session.createTextMessage(body);
                request.setJMSReplyTo(replyTo);
                request.setJMSCorrelationID("c-" + n);
                producer.send(request);
                ids.put("re " + body, body.endsWith("id") ? request.getJMSMessageID() : request.getJMSCorrelationID());
            }
        }
        for (var asker : awaited.entrySet()) {
            var consumer = session.createConsumer(asker.getKey());
            for (var missing = new HashMap<>(asker.getValue()); !missing.isEmpty(); ) {
                Message answer = consumer.receive();
                if (!answer.getJMSCorrelationID().equals(asker.getValue().get(text(answer)))) {
                    throw new AssertionError(text(answer) + " came to " + asker.getKey() + " as " + answer.getJMSCorrelationID());
                }
                missing.remove(text(answer));
            }
        }
    }

    /** It holds every request, and answers when standard input ends. */
    static void answer(Session session, String queue, int count) throws Exception {
        Map<String, Message> requests = new LinkedHashMap<>();
        for (var consumer = session.createConsumer(session.createQueue(queue)); requests.size() < count; ) {
            Message request = consumer.receive();
            requests.put(text(request), request);
        }
        System.out.println("holding");
        System.in.readAllBytes();
        MessageProducer producer = session.createProducer(null);
        for (Message request : requests.values()) {
            Message answer = session.createTextMessage("re " + text(request));
            answer.setJMSCorrelationID(text(request).endsWith("id") ? request.getJMSMessageID() : request.getJMSCorrelationID());
            producer.send(request.getJMSReplyTo(), answer);
        }
    }

    static String text(Message m) throws JMSException {
        return m.isBodyAssignableTo(String.class) ? m.getBody(String.class) : new String(m.getBody(byte[].class), StandardCharsets.UTF_8);
    }
}
