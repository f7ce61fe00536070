"""The exit that the benchmarks run. It changes a property and the body."""

from crossmq_exit import Message, serve


def edit(m: Message) -> None:
    m.properties["hops"] = 1
    m.data = b"\x01" + (m.data or b"")[1:]


serve(message=edit)
