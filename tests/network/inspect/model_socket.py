"""Sends each argument as a WebSocket message in two frames, and prints what comes back."""
import socket
import ssl
import sys

plain = socket.create_connection(("a.test", 8443), timeout=60)
stream = ssl.create_default_context().wrap_socket(plain, server_hostname="a.test")
stream.sendall(b"GET /v1/responses HTTP/1.1\r\nHost: a.test\r\nConnection: Upgrade\r\nUpgrade: websocket\r\n\r\n")
replies = stream.makefile("rb")
while replies.readline() != b"\r\n":
    pass
for message in map(str.encode, sys.argv[1:]):
    for first, part in [(0x01, message[:9]), (0x80, message[9:])]:
        stream.sendall(bytes([first, 0x80 | len(part), 0, 0, 0, 0]) + part)
while (head := replies.read(2))[0] != 0x88:
    length = int.from_bytes(replies.read(2), "big") if head[1] == 126 else head[1]
    print(replies.read(length).decode())
