import java.net.URI;
import java.util.Map;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.TimeUnit;
import org.apache.qpid.protonj2.client.Client;
import org.apache.qpid.protonj2.client.Connection;
import org.apache.qpid.protonj2.client.ConnectionOptions;
import org.apache.qpid.protonj2.client.Delivery;
import org.apache.qpid.protonj2.client.Message;
import org.apache.qpid.protonj2.client.Receiver;
import org.apache.qpid.protonj2.client.ReceiverOptions;
import org.apache.qpid.protonj2.client.Sender;
import org.apache.qpid.protonj2.client.Session;

/** A Proton application on a listener. It sends to the queue "up", and prints what comes back on "down". */
public class ProtonListenerApp {
    public static void main(String[] args) throws Exception {
        URI url = new URI(args[0]);
        try (Client client = Client.create();
                Connection connection = client.connect(url.getHost(), url.getPort(), new ConnectionOptions().user("ann").password("secret"))) {
            Session session = connection.openSession();
            Sender sender = session.openSender("up");
            Receiver receiver = session.openReceiver("down", new ReceiverOptions().autoAccept(false));
            sender.send(Message.create(Map.of("n", 7)).subject("first").property("p", (short) 3)).awaitAccepted();
            Delivery first = show(receiver);
            try { // its credit follows the attach at once, and must not end the session
                session.openReceiver("barred").openFuture().get(60, TimeUnit.SECONDS);
                throw new AssertionError("the link was not refused");
            } catch (ExecutionException refused) {
                first.modified(true, false);
            }
            show(receiver).accept();

            session.beginTransaction();
            sender.send(Message.create("rolled back"));
            session.rollbackTransaction();
            session.beginTransaction();
            sender.send(Message.create("committed"));
            session.commitTransaction();
            session.beginTransaction();
            show(receiver).accept();
            session.commitTransaction();

            Receiver replies = session.openDynamicReceiver();
            connection.send(Message.create("relayed").to(replies.address())).awaitAccepted();
            show(replies);
            receiver.close();
            receiver = session.openReceiver("down", new ReceiverOptions().creditWindow(0)).addCredit(5);
            receiver.drain().get(60, TimeUnit.SECONDS);
            System.out.println("left " + receiver.queuedDeliveries());
        }
    }

    static Delivery show(Receiver receiver) throws Exception {
        Delivery delivery = receiver.receive(60, TimeUnit.SECONDS);
        Message<Object> m = delivery.message();
        System.out.println(m.body() + " " + m.subject() + " " + m.property("p") + " " + m.deliveryCount());
        return delivery;
    }
}
