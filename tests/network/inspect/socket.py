"""Opens a WebSocket with $KEY, sends a message, and prints each one that it gets."""
import os
import socket
import ssl

name, port = "HOST".split(":")
plain = socket.create_connection((name, int(port)), timeout=60)
stream = ssl.create_default_context().wrap_socket(plain, server_hostname=name)
stream.sendall(
    "GET /talk HTTP/1.1\r\nHost: HOST\r\nConnection: keep-alive, Upgrade\r\nUpgrade: websocket\r\n"
    "Sec-WebSocket-Key: AAAAAAAAAAAAAAAAAAAAAA==\r\nSec-WebSocket-Version: 13\r\n"
    f"Sec-WebSocket-Extensions: permessage-deflate\r\nX-Api-Key: {os.environ['KEY']}\r\n\r\n".encode()
)
replies = stream.makefile("rb")
head = b"".join(iter(replies.readline, b"\r\n")).lower()
if b" 101 " not in head or b"connection: upgrade" not in head:
    print(head)
    raise SystemExit
stream.sendall(b"\x81\x84\0\0\0\0ping")
while (frame := replies.read(2))[0] != 0x88:
    print(replies.read(frame[1]).decode(), end="\n" if frame[0] & 0x80 else "")
