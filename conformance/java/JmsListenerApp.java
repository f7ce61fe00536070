import jakarta.jms.BytesMessage;
import jakarta.jms.Connection;
import jakarta.jms.DeliveryMode;
import jakarta.jms.Destination;
import jakarta.jms.InvalidClientIDException;
import jakarta.jms.InvalidDestinationException;
import jakarta.jms.JMSException;
import jakarta.jms.JMSSecurityException;
import jakarta.jms.MapMessage;
import jakarta.jms.Message;
import jakarta.jms.MessageConsumer;
import jakarta.jms.MessageProducer;
import jakarta.jms.ObjectMessage;
import jakarta.jms.Queue;
import jakarta.jms.Session;
import jakarta.jms.StreamMessage;
import jakarta.jms.TemporaryQueue;
import jakarta.jms.TemporaryTopic;
import jakarta.jms.Topic;
import java.util.ArrayList;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.Objects;
import java.util.TreeSet;
import org.apache.qpid.jms.JmsConnectionFactory;
import org.apache.qpid.jms.JmsQueue;
import org.apache.qpid.jms.JmsTopic;

/**
 * A Qpid JMS application on a listener: URL, then the names of scenes, each printed once it has passed.
 * What it sends to the queue or topic "up" comes back on "down".
 */
public class JmsListenerApp {
    static final Queue UP = new JmsQueue("up"), DOWN = new JmsQueue("down");
    static final Topic TOPIC_UP = new JmsTopic("up"), TOPIC_DOWN = new JmsTopic("down");
    static final int INDIVIDUAL_ACKNOWLEDGE = 101, NO_ACKNOWLEDGE = 100;
    static JmsConnectionFactory factory;

    interface Action {
        void run() throws Exception;
    }

    public static void main(String[] args) throws Exception {
        factory = new JmsConnectionFactory("ann", "secret", args[0]);
        for (String scene : Arrays.copyOfRange(args, 1, args.length)) {
            try (Connection connection = connect(scene.startsWith("durable") ? "durable" : scene)) {
                JmsListenerApp.class.getDeclaredMethod(scene, Connection.class).invoke(null, connection);
            }
            System.out.println(scene);
        }
    }

    static Connection connect(String clientID) throws JMSException {
        Connection connection = factory.createConnection();
        try {
            if (clientID != null) {
                connection.setClientID(clientID);
            }
            connection.start();
            return connection;
        } catch (JMSException e) {
            connection.close();
            throw e;
        }
    }

    static void equal(Object got, Object want) {
        if (!Objects.deepEquals(got, want)) {
            throw new AssertionError("got " + got + ", want " + want);
        }
    }

    static void fails(Class<? extends Exception> kind, Action action) throws Exception {
        try {
            action.run();
        } catch (Exception e) {
            if (kind.isInstance(e)) {
                return;
            }
            throw e;
        }
        throw new AssertionError("no " + kind);
    }

    static void send(Session session, Destination to, String... texts) throws JMSException {
        try (MessageProducer producer = session.createProducer(to)) {
            for (String text : texts) {
                Message m = session.createTextMessage(text);
                m.setStringProperty("text", text);
                producer.send(m);
            }
        }
    }

    static Message next(MessageConsumer consumer) throws JMSException {
        return Objects.requireNonNull(consumer.receive(60_000), "no message came");
    }

    static Message expect(MessageConsumer consumer, String text) throws JMSException {
        Message m = next(consumer);
        equal(m.getBody(String.class), text);
        return m;
    }

    static void bodies(Connection connection) throws Exception {
        Session session = connection.createSession();
        byte[] large = new byte[700_000];
        new java.util.Random(1).nextBytes(large);
        BytesMessage bytes = session.createBytesMessage();
        bytes.writeBytes(large);
        MapMessage map = session.createMapMessage();
        map.setChar("c", 'é');
        map.setLong("l", 1L << 40);
        StreamMessage stream = session.createStreamMessage();
        stream.writeShort((short) -2);
        stream.writeString("two");
        var object = new ArrayList<>(List.of(1, "x"));
        List<Message> sent = List.of(session.createTextMessage("Grüße"), bytes, map, stream, session.createObjectMessage(object), session.createMessage());
        MessageProducer anonymous = session.createProducer(null);
        for (Message m : sent) {
            m.setJMSCorrelationID("order-7");
            m.setJMSType("kind");
            m.setJMSReplyTo(TOPIC_DOWN);
            m.setFloatProperty("rate", 1.5f);
            m.setStringProperty("JMSXUserID", "forged");
            anonymous.send(UP, m, DeliveryMode.PERSISTENT, 7, 600_000);
        }
        MessageConsumer consumer = session.createConsumer(DOWN);
        List<Message> got = new ArrayList<>();
        for (Message want : sent) {
            Message m = next(consumer);
            got.add(m);
            equal(m.getClass(), want.getClass());
            equal(List.of(m.getJMSMessageID(), m.getJMSTimestamp(), m.getJMSExpiration(), m.getJMSPriority(), m.getJMSDeliveryMode()),
                List.of(want.getJMSMessageID(), want.getJMSTimestamp(), want.getJMSExpiration(), 7, DeliveryMode.PERSISTENT));
            equal(List.of(m.getJMSCorrelationID(), m.getJMSType(), m.getJMSReplyTo(), m.getObjectProperty("rate"), m.getStringProperty("JMSXUserID")),
                List.of("order-7", "kind", TOPIC_DOWN, 1.5f, "ann"));
        }
        equal(got.get(0).getBody(String.class), "Grüße");
        equal(got.get(1).getBody(byte[].class), large);
        equal(got.get(2).getBody(Map.class), Map.of("c", 'é', "l", 1L << 40));
        stream = (StreamMessage) got.get(3);
        equal(List.of(stream.readObject(), stream.readObject()), List.of((short) -2, "two"));
        equal(((ObjectMessage) got.get(4)).getObject(), object);
        equal(consumer.receiveNoWait(), null);
    }

    static void acknowledgements(Connection connection) throws Exception {
        for (int mode : new int[] {Session.AUTO_ACKNOWLEDGE, Session.DUPS_OK_ACKNOWLEDGE, NO_ACKNOWLEDGE}) {
            try (Session session = connection.createSession(mode)) {
                send(session, UP, "mode " + mode);
                expect(session.createConsumer(DOWN), "mode " + mode);
            }
        }
        try (Session session = connection.createSession(Session.CLIENT_ACKNOWLEDGE)) {
            send(session, UP, "a", "b", "c");
            MessageConsumer consumer = session.createConsumer(DOWN);
            equal(expect(consumer, "a").getJMSRedelivered(), false);
            session.recover();
            expect(consumer, "a").acknowledge();
            expect(consumer, "b");
            expect(consumer, "c");
        }
        try (Session session = connection.createSession(INDIVIDUAL_ACKNOWLEDGE)) {
            MessageConsumer consumer = session.createConsumer(DOWN);
            equal(expect(consumer, "b").getJMSRedelivered(), true);
            expect(consumer, "c").acknowledge();
        }
        Session session = connection.createSession();
        send(session, UP, "d");
        MessageConsumer consumer = session.createConsumer(DOWN);
        expect(consumer, "b");
        expect(consumer, "d");
    }

    static void transactions(Connection connection) throws Exception {
        Session session = connection.createSession(Session.SESSION_TRANSACTED);
        MessageConsumer consumer = session.createConsumer(DOWN);
        send(session, UP, "rolled back");
        session.rollback();
        send(session, UP, "a", "b");
        session.commit();
        expect(consumer, "a");
        session.rollback();
        equal(expect(consumer, "a").getIntProperty("JMSXDeliveryCount"), 2);
        expect(consumer, "b");
        send(session, UP, "c");
        session.commit();
        expect(consumer, "c");
        session.close();

        session = connection.createSession(Session.SESSION_TRANSACTED);
        consumer = session.createConsumer(DOWN);
        equal(expect(consumer, "c").getJMSRedelivered(), true);
        consumer.close();
        session.commit();
        send(session, UP, "d");
        session.commit();
        expect(session.createConsumer(DOWN), "d");
        session.commit();
    }

    /** Qpid JMS does not wait for its sends before it commits, and lets the commit pass frames that lack a window. */
    static void largeTransactions(Connection connection) throws Exception {
        Session session = connection.createSession(Session.SESSION_TRANSACTED);
        MessageProducer producer = session.createProducer(UP);
        MessageConsumer consumer = session.createConsumer(DOWN);
        BytesMessage large = session.createBytesMessage();
        large.writeBytes(new byte[30_000_000]);
        producer.send(large);
        session.commit();
        producer.send(session.createTextMessage("after"));
        session.commit();
        equal(next(consumer) instanceof BytesMessage m ? m.getBodyLength() : null, 30_000_000L);
        session.commit(); // it fills the route's window
        expect(consumer, "after");
        session.commit();
    }

    static void selectors(Connection connection) throws Exception {
        Session session = connection.createSession();
        send(session, UP, "other", "wanted");
        expect(session.createConsumer(DOWN, "text LIKE 'w%' AND JMSPriority = 4"), "wanted");
        expect(session.createConsumer(DOWN), "other");
    }

    static void temporaries(Connection connection) throws Exception {
        Session session = connection.createSession();
        TemporaryQueue queue = session.createTemporaryQueue();
        TemporaryTopic topic = session.createTemporaryTopic();
        try (Connection other = connect(null)) {
            Session server = other.createSession();
            MessageConsumer requests = server.createConsumer(DOWN);
            for (Destination replyTo : List.of(queue, topic)) {
                try (MessageConsumer replies = session.createConsumer(replyTo)) {
                    Message request = session.createTextMessage("question");
                    request.setJMSReplyTo(replyTo);
                    session.createProducer(UP).send(request);
                    send(server, expect(requests, "question").getJMSReplyTo(), "answer");
                    expect(replies, "answer");
                }
            }
            Queue gone = server.createQueue(queue.getQueueName());
            queue.delete();
            fails(JMSException.class, () -> send(server, gone, "late"));
        }
    }

    static void shared(Connection connection) throws Exception {
        try (Connection one = connect(null); Connection two = connect(null)) {
            for (boolean durable : new boolean[] {false, true}) {
                List<MessageConsumer> consumers = new ArrayList<>();
                for (Session session : List.of(one.createSession(), two.createSession())) {
                    consumers.add(durable ? session.createSharedDurableConsumer(TOPIC_DOWN, "team") : session.createSharedConsumer(TOPIC_DOWN, "team"));
                    equal(consumers.get(consumers.size() - 1).receiveNoWait(), null);
                }
                // The client gives credit again after that drain, without waiting. A round trip shows that it has arrived.
                one.createSession().close();
                two.createSession().close();
                Session session = connection.createSession();
                MessageConsumer observer = session.createConsumer(TOPIC_DOWN);
                send(session, TOPIC_UP, "a", "b");
                expect(observer, "a");
                expect(observer, "b");
                observer.close();
                TreeSet<String> texts = new TreeSet<>();
                for (MessageConsumer consumer : consumers) {
                    texts.add(next(consumer).getBody(String.class));
                }
                equal(List.copyOf(texts), List.of("a", "b"));
                consumers.get(0).close();
                if (durable) {
                    fails(JMSException.class, () -> one.createSession().unsubscribe("team"));
                }
                consumers.get(1).close();
            }
            one.createSession().unsubscribe("team");
            fails(InvalidDestinationException.class, () -> one.createSession().unsubscribe("team"));
        }
    }

    static void refusals(Connection connection) throws Exception {
        Session session = connection.createSession();
        fails(InvalidClientIDException.class, () -> connect("refusals"));
        fails(JMSSecurityException.class, () -> factory.createConnection("ann", "wrong").start());
        fails(InvalidDestinationException.class, () -> session.createProducer(new JmsQueue("unrouted")));
        fails(JMSSecurityException.class, () -> session.createProducer(new JmsQueue("forbidden")));
        fails(JMSSecurityException.class, () -> session.createConsumer(new JmsQueue("forbidden")));
        fails(JMSException.class, () -> session.createProducer(null).send(new JmsQueue("unrouted"), session.createMessage()));
        fails(JMSException.class, () -> session.createBrowser(DOWN).getEnumeration());
    }

    /** Qpid JMS releases what a durable consumer has fetched ahead only after it has detached the link. */
    static void prefetched(Connection connection) throws Exception {
        Session session = connection.createSession();
        MessageConsumer consumer = session.createDurableConsumer(TOPIC_DOWN, "ahead");
        try (MessageConsumer observer = session.createConsumer(TOPIC_DOWN)) {
            send(session, TOPIC_UP, "read", "fetched", "last");
            for (String text : List.of("read", "fetched", "last")) {
                expect(observer, text);
            }
        }
        expect(consumer, "read");
        consumer.close();
        consumer = session.createDurableConsumer(TOPIC_DOWN, "ahead");
        equal(expect(consumer, "fetched").getJMSRedelivered(), false);
        consumer.close();
        session.unsubscribe("ahead");
    }

    static void durableBefore(Connection connection) throws Exception {
        Session session = connection.createSession();
        session.createDurableConsumer(TOPIC_DOWN, "prices", "text = 'kept'", false).close();
        MessageConsumer observer = session.createConsumer(TOPIC_DOWN);
        send(session, TOPIC_UP, "declined", "kept");
        expect(observer, "declined");
        expect(observer, "kept");
    }

    static void durableAfter(Connection connection) throws Exception {
        Session session = connection.createSession();
        MessageConsumer consumer = session.createDurableConsumer(TOPIC_DOWN, "prices", "text = 'kept'", false);
        expect(consumer, "kept");
        consumer.close();
        session.unsubscribe("prices");
        fails(InvalidDestinationException.class, () -> session.unsubscribe("prices"));
    }
}
