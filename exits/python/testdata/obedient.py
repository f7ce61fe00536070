"""The exit that the conformance tests run. It does what the property "order" says."""

import os

from crossmq_exit import Chain, Connection, Drop, Failure, Message, Reject, Retry, Stop, binary_pb2, serve, values

VERDICTS = {"drop": Drop(), "reject": Reject("no good", 70000), "retry": Retry("later"), "stop": Stop("enough")}


def rebuild(m: Message) -> None:
    """Make every value anew from its Python form."""
    for field in [*m.proto.headers, *m.proto.properties]:
        value = values.read(field)
        field.CopyFrom(binary_pb2.Value(name=field.name))
        values.write(field, value)
    m.key, _ = m.key, m.body
    m.properties["seen"] = f"{m.route} {m.address} {m.proto.partition}"


def obey(m: Message) -> None:
    match order := m.properties.pop("order", "rebuild"):
        case "rebuild":
            rebuild(m)
        case "upper":
            m.body = m.body.upper()
        case "add entry":
            m.body["added"] = [values.Short(1), 2.5]
        case "mask":
            m.properties["card"] = "****"
            m.headers["JMSPriority"] = 9
        case "elsewhere":
            m.send_to, m.chain = "OTHER", Chain.SUPPRESS
        case "fail":
            raise ValueError(m.body)
        case "crash":
            os._exit(3)
        case _:
            raise VERDICTS[order]


def admit(c: Connection) -> str:
    if c.password != "secret":
        raise Reject("wrong password")
    return f"{c.protocol} {c.remote_address} {c.user} {c.client_id} {c.certificate_subject}"


def retry(f: Failure) -> float | None:
    return f.attempt * 1.5 if f.cause == f.message.body else None


serve(message=obey, send=lambda b: b"<" + b, receive=lambda b: b[1:], security=admit, retry=retry)
