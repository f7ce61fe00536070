import com.google.gson.JsonObject;
import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.JMSException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageEOFException;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TextMessage;
import jakarta.jms.Topic;
import java.io.Serializable;
import java.util.ArrayList;
import java.util.Collections;
import java.util.Enumeration;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeMap;
import org.apache.qpid.jms.JmsConnectionFactory;

/** An ordinary Qpid JMS application that sends to and receives from queues, driven through LineServer. */
public class JmsPeer {
    /** A message as JMS shows it. Values of properties, map and body are TypedText. */
    static class View {
        String kind;
        Map<String, String> headers = new TreeMap<>();
        Map<String, String> properties = new TreeMap<>();
        Map<String, String> map = new TreeMap<>();
        List<String> body = new ArrayList<>();
    }

    public static void main(String[] args) throws Exception {
        LineServer.serve(JmsPeer::handle);
    }

    static List<View> handle(String op, JsonObject request) throws Exception {
        try (Connection connection = new JmsConnectionFactory(request.get("url").getAsString()).createConnection()) {
            Session session = connection.createSession(false, Session.AUTO_ACKNOWLEDGE);
            Queue queue = session.createQueue(request.get("address").getAsString());
            List<View> views = new ArrayList<>();
            if (op.equals("send")) {
                MessageProducer producer = session.createProducer(queue);
                for (View view : LineServer.JSON.fromJson(request.get("messages"), View[].class)) {
                    views.add(describe(send(session, producer, view)));
                }
                return views;
            }
            var consumer = session.createConsumer(queue);
            connection.start();
            int count = request.get("count").getAsInt();
            for (Message m; views.size() < count && (m = consumer.receive(LineServer.PATIENCE)) != null; ) {
                views.add(describe(m));
            }
            return views;
        }
    }

    static Message send(Session session, MessageProducer producer, View view) throws JMSException {
        Message m = create(session, view);
        for (var property : view.properties.entrySet()) {
            m.setObjectProperty(property.getKey(), TypedText.read(property.getValue()));
        }
        m.setJMSCorrelationID(view.headers.get("JMSCorrelationID"));
        m.setJMSType(view.headers.get("JMSType"));
        if (view.headers.containsKey("JMSReplyTo")) {
            String[] place = view.headers.get("JMSReplyTo").split(":", 2);
            m.setJMSReplyTo(place[0].equals("topic") ? session.createTopic(place[1]) : session.createQueue(place[1]));
        }
        producer.send(m, number(view, "JMSDeliveryMode", DeliveryMode.PERSISTENT),
                number(view, "JMSPriority", Message.DEFAULT_PRIORITY), number(view, "timeToLive", 0));
        return m;
    }

    static int number(View view, String header, int otherwise) {
        return view.headers.containsKey(header) ? Integer.parseInt(view.headers.get(header)) : otherwise;
    }

    static Message create(Session session, View view) throws JMSException {
        Object first = view.body.isEmpty() ? null : TypedText.read(view.body.get(0));
        switch (view.kind) {
            case "text":
                return session.createTextMessage((String) first);
            case "object":
                return session.createObjectMessage((Serializable) first);
            case "bytes":
                BytesMessage bytes = session.createBytesMessage();
                bytes.writeBytes((byte[]) first);
                return bytes;
            case "map":
                MapMessage map = session.createMapMessage();
                for (var entry : view.map.entrySet()) {
                    map.setObject(entry.getKey(), TypedText.read(entry.getValue()));
                }
                return map;
            case "stream":
                StreamMessage stream = session.createStreamMessage();
                for (String item : view.body) {
                    stream.writeObject(TypedText.read(item));
                }
                return stream;
            default:
                return session.createMessage();
        }
    }

    static View describe(Message m) throws JMSException {
        View view = new View();
        view.headers.put("JMSMessageID", m.getJMSMessageID());
        view.headers.put("JMSCorrelationID", m.getJMSCorrelationID());
        view.headers.put("JMSType", m.getJMSType());
        view.headers.put("JMSDestination", place(m.getJMSDestination()));
        view.headers.put("JMSReplyTo", place(m.getJMSReplyTo()));
        view.headers.put("JMSDeliveryMode", "" + m.getJMSDeliveryMode());
        view.headers.put("JMSPriority", "" + m.getJMSPriority());
        view.headers.put("JMSTimestamp", "" + m.getJMSTimestamp());
        view.headers.put("JMSExpiration", "" + m.getJMSExpiration());
        view.headers.put("JMSDeliveryTime", "" + m.getJMSDeliveryTime());
        view.headers.put("JMSRedelivered", "" + m.getJMSRedelivered());
        view.headers.values().removeIf(Objects::isNull);
        for (String name : names(m.getPropertyNames())) {
            view.properties.put(name, TypedText.write(m.getObjectProperty(name)));
        }
        view.kind = describeBody(m, view);
        return view;
    }

    static String describeBody(Message m, View view) throws JMSException {
        if (m instanceof TextMessage text) {
            view.body.add(TypedText.write(text.getText()));
            return "text";
        }
        if (m instanceof ObjectMessage object) {
            view.body.add(TypedText.write(object.getObject()));
            return "object";
        }
        if (m instanceof BytesMessage bytes) {
            bytes.reset();
            byte[] data = new byte[(int) bytes.getBodyLength()];
            bytes.readBytes(data);
            view.body.add(TypedText.write(data));
            return "bytes";
        }
        if (m instanceof MapMessage map) {
            for (String name : names(map.getMapNames())) {
                view.map.put(name, TypedText.write(map.getObject(name)));
            }
            return "map";
        }
        if (m instanceof StreamMessage stream) {
            stream.reset();
            try {
                while (true) {
                    view.body.add(TypedText.write(stream.readObject()));
                }
            } catch (MessageEOFException end) {
                return "stream";
            }
        }
        return "none";
    }

    static List<String> names(Enumeration<?> names) {
        return Collections.list(names).stream().map(String.class::cast).toList();
    }

    static String place(Destination d) throws JMSException {
        if (d instanceof Topic topic) {
            return "topic:" + topic.getTopicName();
        }
        return d instanceof Queue queue ? "queue:" + queue.getQueueName() : null;
    }
}
